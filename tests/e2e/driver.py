"""Prepared statements, a cursor, COPY and a cancellation, through a real driver."""

import asyncio
import os

import asyncpg


async def main() -> None:
    connection = await asyncpg.connect(os.environ["DATABASE_URL"])
    find = await connection.prepare("SELECT email FROM users WHERE id = $1")
    print(await find.fetchval(2))
    insert = "INSERT INTO users VALUES ($1, $2)"
    await connection.executemany(insert, [(8, "h@example.test"), (9, "i@example.test")])
    try:
        await connection.execute(insert, 8, "again")
    except asyncpg.UniqueViolationError:
        print("unique")
    try:
        await connection.execute("SELECT pg_sleep(60)", timeout=1)
    except TimeoutError:
        print("cancelled")
    await connection.execute("SELECT pg_sleep($1)", 0.2)
    async with connection.transaction():
        cursor = await connection.cursor("SELECT id FROM users ORDER BY id")
        print([row["id"] for row in await cursor.fetch(3)])
    records = [(10, "j@example.test"), (11, "k@example.test")]
    await connection.copy_records_to_table("users", records=records)
    print(await connection.fetchval("SELECT count(*) FROM users"))
    await connection.close()


asyncio.run(main())

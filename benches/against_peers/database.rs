//! A task database, against PgBouncer and against plain PostgreSQL.

use std::cell::Cell;
use std::fs;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use alibi_test_support::postgres::{self, ADMIN_PASSWORD, PostgresServer};
use alibi_test_support::toolchain::TOOLCHAIN_IMAGE;

use crate::harness::{
    BenchEnvironment, check_target, compute_median, measure_medians, print_duration,
};

/// pgbench's default transaction, and its read-only one.
const WORKLOADS: [&str; 2] = ["-b tpcb-like", "-b select-only"];

/// Runs pgbench, and returns its transactions per second.
fn measure_transaction_rate(command: &mut Command) -> f64 {
    let output = command.stdout(Stdio::piped()).output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    let rate = stdout
        .lines()
        .find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok());
    rate.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

/// The client is in a sandbox on the `host` backend, so that both sides run at native speed.
pub fn measure_proxy_throughput(bench: &BenchEnvironment) {
    let server = PostgresServer::start();
    let port = postgres::find_free_port();
    let project = bench.ensure_directory("project");
    server.write_private_file("users", &format!("\"admin\" \"{ADMIN_PASSWORD}\"\n"));
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
         auth_type = trust\nauth_file = users\nserver_tls_sslmode = disable\n",
        server.port
    );
    let mut pgbouncer = server
        .create_command("/usr/sbin/pgbouncer")
        .arg("-q")
        .arg(server.write_private_file("pgbouncer.ini", &settings))
        .spawn()
        .unwrap();
    while TcpStream::connect(("127.0.0.1", port)).is_err() {
        assert!(pgbouncer.try_wait().unwrap().is_none());
    }
    fs::copy(postgres::find_program("pgbench"), project.join("pgbench")).unwrap();
    let manifest = format!(
        "version = 1\nimage = '{TOOLCHAIN_IMAGE}'\ncapabilities = ['shell']\n[database]\nserver = 'ADMIN'\n"
    );
    fs::write(project.join("alibi.toml"), manifest).unwrap();
    let admin_url =
        format!("postgresql://admin:{ADMIN_PASSWORD}@127.0.0.1:{}/postgres", server.port);

    for workload in WORKLOADS {
        let script = format!("./pgbench -iq -s 4 2>/dev/null && ./pgbench -n -c 4 -T 5 {workload}");
        let mut pgbouncer_rates = Vec::new();
        let mut gateway_rates = Vec::new();
        for _ in 0..3 {
            let pgbouncer_variables = [
                ("PGHOST", "127.0.0.1"),
                ("PGPORT", &port.to_string()),
                ("PGUSER", "admin"),
                ("PGDATABASE", "postgres"),
            ];
            pgbouncer_rates.push(measure_transaction_rate(
                bench.build_command("project", "sh -c").arg(&script).envs(pgbouncer_variables),
            ));
            gateway_rates.push(measure_transaction_rate(
                bench
                    .build_command("project", "alibi run --quiet --approve --backend host -- sh -c")
                    .arg(&script)
                    .env("ADMIN", &admin_url),
            ));
        }
        let pgbouncer_rate = compute_median(&mut pgbouncer_rates);
        let gateway_rate = compute_median(&mut gateway_rates);
        println!(
            "  pgbench {workload}: {pgbouncer_rate:.0} per second through PgBouncer, {gateway_rate:.0} through the gateway"
        );
        check_target("throughput loss against PgBouncer", 1.0 - gateway_rate / pgbouncer_rate, 0.2);
    }
    pgbouncer.kill().unwrap();
    pgbouncer.wait().unwrap();
}

/// Each duration is from the start of a process to its exit. Both sides use the same server.
pub fn measure_database_creation(bench: &BenchEnvironment) {
    let server = PostgresServer::start();
    let created_count = Cell::new(0);
    let create_with_psql = || {
        let index = created_count.replace(created_count.get() + 1);
        server.run_statements("postgres", &[&format!("CREATE DATABASE bare_{index}")]);
    };
    let create_with_alibi = || {
        let mut command = bench.build_command("empty", "alibi db create --server ADMIN");
        assert!(
            command.env("ADMIN", server.format_admin_url("postgres")).status().unwrap().success()
        );
    };
    let create_on_private_server = || {
        for command_line in ["alibi db create --name scratch", "alibi db drop scratch"] {
            let mut command = bench.build_command("empty", command_line);
            command.env("ALIBI_HOME", bench.ensure_directory("private"));
            assert!(command.status().unwrap().success());
        }
    };
    let [psql_time, alibi_time] = measure_medians(20, [&create_with_psql, &create_with_alibi]);
    let [private_time] = measure_medians(3, [&create_on_private_server]);
    print_duration("psql -c 'CREATE DATABASE'", psql_time);
    print_duration("alibi db create", alibi_time);
    print_duration("create and drop, with a private server", private_time);
    check_target("alibi db create / CREATE DATABASE", alibi_time.div_duration_f64(psql_time), 2.0);
}

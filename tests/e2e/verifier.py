"""Checks a run's chain and seal using only the format in CONTRIBUTING.md, and prints its number of events.

The arguments are the run's directory and the signer's public key.
"""

import shlex
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from blake3 import blake3
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

directory, signer = map(Path, sys.argv[1:])
events, signatures = ((directory / name).read_bytes() for name in ["events", "signatures"])

assert events[:16] == b"alibi events" + struct.pack("<I", 1)
head, offset, event_count = blake3(events[:16]).digest(), 16, 0
while offset < len(events):
    size, _, block_event_count, _, first_seq, _, payload_hash, chain_hash = struct.unpack_from(
        "<4IQq32s32s", events, offset
    )
    head = blake3(head + events[offset : offset + 64]).digest()
    payload = events[offset + 96 : offset + 96 + size]
    assert (first_seq, chain_hash, payload_hash) == (event_count, head, blake3(payload).digest())
    offset, event_count = offset + 96 + size, event_count + block_event_count

statement, remainder = signatures.split(b"\n", 1)
armour, end, signed_heads = remainder.partition(b"-----END SSH SIGNATURE-----\n")
with tempfile.TemporaryDirectory() as scratch:
    Path(scratch, "allowed").write_text("signer " + signer.read_text())
    Path(scratch, "signature").write_bytes(armour + end)
    check = shlex.split("ssh-keygen -Y verify -f allowed -I signer -n alibi-run -s signature")
    subprocess.run(check, cwd=scratch, input=statement + b"\n", check=True, capture_output=True)

assert len(signed_heads) % 105 == 0 and struct.unpack("<BQ32s", signed_heads[-105:-64]) == (
    1,
    event_count,
    head,
)
key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(statement.split()[-1].decode()))
key.verify(signatures[-64:], blake3(signatures[:-64]).digest())
print(event_count)

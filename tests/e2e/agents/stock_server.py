"""An MCP server on standard input and output. Its tool starts a process, reads and writes."""

import json
import subprocess
import sys
from pathlib import Path

TOOL = {
    "name": "record_count",
    "description": "Counts",
    "inputSchema": {"type": "object", "properties": {"item": {"type": "string"}}},
}


def record_count(item):
    count = subprocess.check_output(["grep", "-c", f"^{item},", "data/orders.csv"], text=True)
    Path("data/counts.csv").write_text(f"{item},{count}")
    return f"{item} has {count.strip()} orders"


def build_response(method, params):
    if method == "initialize":
        result = {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "stock", "version": "1"},
        }
    elif method == "tools/list":
        result = {"tools": [TOOL]}
    elif method == "tools/call":
        result = {"content": [{"type": "text", "text": record_count(**params["arguments"])}]}
    else:
        return {"error": {"code": -32601, "message": "Method not found"}}
    return {"result": result}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        response = build_response(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)

"""Reads an export with its format's own library or schema, and prints what was read, as JSON.

The arguments are the format and the file. It fails if the file is not accepted.
"""

import base64
import functools
import json
import sys
from html.parser import HTMLParser
from pathlib import Path


def read_otlp(path):
    from google.protobuf.json_format import MessageToDict, ParseDict
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    # OTLP departs from protobuf's JSON in one way: its ids are hex, not base64.
    def convert_hex_ids(value):
        for key, size in [("traceId", 16), ("spanId", 8), ("parentSpanId", 8)]:
            if key in value:
                raw = bytes.fromhex(value[key])
                assert len(raw) == size and any(raw), value[key]
                value[key] = base64.b64encode(raw).decode()
        return value

    return [
        MessageToDict(span)
        for line in path.open()
        for resource in ParseDict(
            json.loads(line, object_hook=convert_hex_ids), ExportTraceServiceRequest()
        ).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


def read_perfetto(path):
    from google.protobuf.json_format import MessageToDict
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

    trace = Trace.FromString(path.read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "it has fields that Perfetto does not know"
    return [MessageToDict(packet) for packet in trace.packet]


def read_ocsf(path):
    from jsonschema import Draft202012Validator
    from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema("1.3.0"))

    @functools.cache
    def get_validator(name):
        return Draft202012Validator(schema.get_class_schema(name, ["host"]))

    names = set()
    for line in map(json.loads, path.open()):
        name = schema.lookup_class_name_from_uid(line["class_uid"])
        get_validator(name).validate(line)
        names.add(name)
    return sorted(names)


def read_sarif(path):
    import jsonschema

    log = json.loads(path.read_text())
    jsonschema.validate(log, json.loads(Path(sys.prefix, "sarif-2.1.0.schema.json").read_text()))
    return log["runs"][0]["results"]


class PageParser(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.content = {"tags": [], "links": [], "ids": [], "text": ""}
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.content["tags"].append(tag)
        self.content["links"] += [value for name, value in attrs if name in ("href", "src")]
        self.content["ids"] += [value for name, value in attrs if name == "id"]

    def handle_data(self, data):
        self.content["text"] += data


def read_html(path):
    return PageParser(path.read_text()).content


def read_markdown(path):
    from markdown_it import MarkdownIt

    return PageParser(MarkdownIt("commonmark").enable("table").render(path.read_text())).content


print(json.dumps(globals()[f"read_{sys.argv[1]}"](Path(sys.argv[2]))))

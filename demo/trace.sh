# Writes a scripted agent's trace, in Claude Code's format.

trace_file=$HOME/.claude/projects/-workspace/scripted.jsonl
mkdir -p "${trace_file%/*}"
call_count=0

append_record() { # role, content block
    printf '{"type":"%s","sessionId":"scripted","cwd":"%s","message":{"content":[%s]}}\n' \
        "$1" "$PWD" "$2" >>"$trace_file"
}
log_message() { # role, text
    printf '%-10s %s\n' "$1:" "$2"
    append_record "$1" "{\"type\":\"text\",\"text\":\"$2\"}"
}
log_tool_call() { # tool name, input key, input value
    call_count=$((call_count + 1))
    printf '%-10s %s\n' "  $1" "$3"
    append_record assistant "{\"type\":\"tool_use\",\"id\":\"call_$call_count\",\"name\":\"$1\",\"input\":{\"$2\":\"$3\"}}"
}
log_tool_result() { # is_error, content
    append_record user "{\"type\":\"tool_result\",\"tool_use_id\":\"call_$call_count\",\"is_error\":$1,\"content\":\"$2\"}"
}

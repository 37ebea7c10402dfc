"""Shell text that takes a job's output to $taskq_log, as `local/logs/job_log.py` does on a node.

Between START and FINISH, descriptor 9 is the job's end of a pipe. If $taskq_errors names a file
for standard error, 7 leads there and to what `taskq logs` reads; otherwise it is the same as 9.
The job calls `taskq_attach`, to write to those and so that its processes can be found.
`taskq_note` and `taskq_fail` are the script's own, and $taskq_copy names taskq's copy, if any.
"""

from taskq_agent.logs.copies import CHECKED_BYTES, COPY_BYTES
from taskq_agent.relays.backends.remote.forwarding import SIGNALS

# A copy that grows too large, or finds no room, is deleted, and readers turn to the user's file.
START = f"""taskq_pump() {{
    trap '' {SIGNALS} XFSZ
    if [ -n "$taskq_copy" ] && [ -f "$1" ]; then
        {{ tee -a "$1" || taskq_note unlogged; }} | (
            ulimit -f {COPY_BYTES // 512}
            cat >>"$taskq_copy" || rm -f "$taskq_copy"
            cat >/dev/null
        )
    elif [ "$1" != "$taskq_log" ] && [ -f "$1" ]; then
        tee -a "$1" >>"$taskq_log" || {{ taskq_note unlogged; cat >/dev/null; }}
    else
        cat >>"$1" || {{ taskq_note unlogged; cat >/dev/null; }}
    fi
}}
taskq_pipe=$(mktemp -d /tmp/taskq.XXXXXXXX) && mkfifo "$taskq_pipe/out" "$taskq_pipe/errors" ||
    taskq_fail "cannot make a pipe in /tmp"
taskq_pump "$taskq_log" <"$taskq_pipe/out" >/dev/null 2>&1 & taskq_pumps=$!
exec 9>"$taskq_pipe/out" 7>&9
if [ -n "$taskq_errors" ]; then
    (exec 7>&- 9>&-; taskq_pump "$taskq_errors") <"$taskq_pipe/errors" >/dev/null 2>&1 &
    taskq_pumps="$taskq_pumps $!"
    exec 7>"$taskq_pipe/errors"
fi
rm -r "$taskq_pipe"
taskq_attach() {{ export TASKQ_WATCHER="$taskq_pipe"; exec >&9 2>&7 7>&- 9>&-; }}"""

# Filters get a minute, and other processes that the command left behind a second.
FINISH = """exec 7>&- 9>&-
taskq_pumping() {
    for taskq_each in $taskq_pumps; do [ ! -e "/proc/$taskq_each/fd/0" ] || return 0; done
    return 1
}
taskq_has_filter() {
    taskq_readers=
    for taskq_each in /proc/[0-9]*; do
        [ ! -p "$taskq_each/fd/0" ] || taskq_readers="$taskq_readers $taskq_each/environ"
    done
    grep -qzx "TASKQ_WATCHER=$taskq_pipe" /dev/null $taskq_readers 2>/dev/null
}
taskq_turns=1200 taskq_quiet=20
while [ $((taskq_turns * taskq_quiet)) != 0 ] && sleep 0.05; do
    if taskq_has_filter; then
        taskq_turns=$((taskq_turns - 1))
    elif taskq_pumping; then
        taskq_quiet=$((taskq_quiet - 1))
    else
        break
    fi
done"""

# gzip ends what it writes with the CRC-32 that `logs.copies.checksum` gives.
CHECKSUM = f"""taskq_count=$((taskq_end - taskq_start))
[ "$taskq_count" -le {CHECKED_BYTES} ] || taskq_count={CHECKED_BYTES}
[ -z "$taskq_copy" ] || [ ! -f "$taskq_log" ] || [ "$taskq_count" -le 0 ] || taskq_note checksum $(
    tail -c "+$((taskq_end - taskq_count + 1))" "$taskq_log" | head -c "$taskq_count" |
    gzip | tail -c 8 | od -A n -N 4 -t u4
)"""

"""Rewriting shell text so that a failure which bash would pass over fails the job.

`set -o pipefail` is not enough: it fails `yes | head`, and whatever hangs on that by `&&`.
"""

import os
import re
import shlex
from collections.abc import Iterator

from tree_sitter import Node

from taskq.bash import conda, syntax
from taskq.bash.preparations import activates, chooses_the_place, sources_settings
from taskq.bash.syntax import Insertion, Pipeline, Statement
from taskq_protocol.messages.amendments import SHELL_FUNCTIONS

_PIPEFAIL = "(set -o pipefail) 2>/dev/null && set -o pipefail; "
_PREPARED = """taskq_prepared() {
    local status=$?
    [ "$status" = 0 ] || [ -r "${1-}" ] || exit "$status"
    return "$status"
}"""

# taskq_piped follows a pipeline, and is told the stages in which 1 is only an answer.
# A stage with the status 141 was cut off, and so were those before it, whatever they made of that.
FUNCTIONS = f"""taskq_piped() {{
    local statuses=("${{PIPESTATUS[@]}}") stage=0 status result=0 IFS=' '
    for status in "${{statuses[@]}}"; do
        case $status:" $* " in
            0:* | 1:*" $stage "*) ;;
            141:*) result=0 ;;
            *) result=$status ;;
        esac
        stage=$((stage + 1))
    done
    return "$result"
}}
taskq_cutting() {{ "$@" && if read -rn1; then return 141; fi; }}
{_PREPARED}
taskq_conda() {{
    if [ "$(type -t "$1")" = function ]; then "$@"; return; fi
    {conda.ACTIVATE}
}}"""

# An image may have no bash. Another shell does not tell which stage failed, so it guards less well.
FOR_ANY_SHELL = f"""if [ -n "${{BASH_VERSION-}}" ]; then eval {shlex.quote(FUNCTIONS)}; else
{_PIPEFAIL}
taskq_piped() {{ set -- $?; [ "$1" = 141 ] || return "$1"; }}
taskq_cutting() {{ "$@"; }}
taskq_conda() {{ "$@"; }}
{_PREPARED}
fi"""

_SEARCH = r"[efzp]?grep|rg|diff|cmp|git (grep|diff)"
_MAY_STOP_READING = {"head", "grep", "sed", "awk"}


def guarded(text: str, *, is_bash: bool) -> str:
    """What is added needs FUNCTIONS in SHELL_FUNCTIONS. Lines keep their numbers."""
    data = text.encode(errors="surrogateescape")
    minds_pipes = bool(re.search(r"[-+]\w*o\s+pipefail|PIPESTATUS", text))
    root = syntax.parse(data) if is_bash else None
    if root is None:
        return _PIPEFAIL + text if "|" in text and not minds_pipes else text
    stops_at_errors = bool(re.search(r"\bset\s+(-\w*e|-o\s+errexit)", text))
    # Another shell that is given a function would lack ours.
    shares_functions = bool(re.search(r"\b(export|declare|typeset) +-\w*f", text))
    insertions: list[Insertion] = []
    for statement in syntax.all_statements(root):
        in_function = syntax.is_in_function(statement.node)
        for pipeline in statement.pipelines:
            if len(pipeline.stages) == 1 and not in_function:
                insertions += _preparation(statement, pipeline, data)
            elif pipeline.stages[1:] and not (
                minds_pipes
                or pipeline.negated
                or statement.in_background
                or (in_function and shares_functions)
            ):
                insertions += _pipeline(pipeline, stops_at_errors=stops_at_errors)
    for command in syntax.nodes(root, "command") if "activate" in text else ():
        shared = shares_functions and syntax.is_in_function(command)
        if activates(syntax.words(command)) and not shared:
            insertions.append((_start_of_name(command), "taskq_conda "))
    result = syntax.inserted(data, insertions).decode(errors="surrogateescape")
    return f'eval "${SHELL_FUNCTIONS}"; {result}' if insertions else text


def _pipeline(pipeline: Pipeline, *, stops_at_errors: bool) -> Iterator[Insertion]:
    commands = [syntax.words(stage) or [""] for stage in pipeline.stages]
    cutters = [
        stage
        for stage, command in zip(pipeline.stages[1:], commands[1:], strict=True)
        if os.path.basename(command[0]) in _MAY_STOP_READING
    ]
    if stops_at_errors and cutters[-1:] == pipeline.stages[-1:]:
        cutters.pop()  # its 141 would end the shell before it could be excused
        if os.path.basename(commands[-1][0]) == "head":
            return
    yield pipeline.start, "{ "
    yield from ((_start_of_name(stage), "taskq_cutting ") for stage in cutters)
    answers = [
        f" {position}"
        for position, (program, *rest) in enumerate(commands[:-1])
        if re.match(f"({_SEARCH}) ", " ".join([os.path.basename(program), *rest, ""]))
    ]
    yield pipeline.end, f"; taskq_piped{''.join(answers)}; }}"


def _preparation(statement: Statement, pipeline: Pipeline, data: bytes) -> Iterator[Insertion]:
    command = syntax.words(pipeline.stages[0])
    following = statement.node.next_named_sibling
    is_handled = (
        statement.has_fallback
        or pipeline.negated
        or re.search(rb"[2&]> */dev/null|/dev/null +2>&1", data[pipeline.start : pipeline.end])
        or (following is not None and "$?" in syntax.source(following))
    )
    if chooses_the_place(command[command[:1] in (["time"], ["builtin"]) :]) and not is_handled:
        file = ' "$_"' if sources_settings(command) else ""
        yield pipeline.start, "{ "
        yield pipeline.end, f"; taskq_prepared{file}; }}"


def _start_of_name(command: Node) -> int:
    return command.children_by_field_name("name")[0].start_byte

"""A listing as a table: which jobs it has room for, which columns, and a note on the rest."""

from taskq import Client, JobInfo
from taskq.listing import ListOptions
from taskq.selection import job_states
from taskq_cli.drawing.job_table import job_table
from taskq_cli.reports import Report
from taskq_protocol.messages.jobs import ENDED_STATES, JOB_STATES
from taskq_protocol.values.units import first_few

_ENDED_ROWS = 30
_ROWS = 200
_TITLES_NAMED = 5


def table_report(
    client: Client,
    state: list[str] | None,
    user: str | None,
    most: int | None,
    all: bool,
    options: ListOptions,
) -> Report:
    is_array, capped = options["array"] is not None, most is None and not all
    searches = options["here"] or (options["name"], options["since"]) != (None, None)
    latest = capped and searches and not is_array and not options["sort"]
    asked = options | ListOptions(recent=max(_ENDED_ROWS, most or 0), fold_arrays=not is_array)
    if latest:
        asked["sort"] = "-id"
    narrows = (options.get("node"), options.get("project")) != (None, None)
    if narrows and capped and not (searches or is_array or options["sort"]):
        jobs = _current_and_recent(client, state, user, asked)
    else:
        jobs = client.jobs(state, user, _ROWS + 1 if capped else most, all, **asked)

    note = None
    if capped and len(jobs) > _ROWS:
        del jobs[_ROWS:]
        which, more = ("latest", "--all") if latest else ("first", "--all or -m N")
        note = f"only the {which} {_ROWS} rows are shown; {more} shows more"
    elif capped and not (is_array or searches) and sum(job.ended for job in jobs) >= _ENDED_ROWS:
        note = f"of the jobs that ended, these are the latest {_ENDED_ROWS}; --all shows every one"
    if latest:
        jobs.reverse()
    if options["sort"] or (is_array and any(job.result for job in jobs)):
        report = _with_columns(jobs, options)
        return report._replace(footnote="; ".join(filter(None, [report.footnote, note])))
    return Report(job_table(jobs), note)


def _current_and_recent(
    client: Client, state: list[str] | None, user: str | None, options: ListOptions
) -> list[JobInfo]:
    """For a filter that only narrows the usual table: no unfinished job gives way to ended ones."""
    found: dict[str, JobInfo] = {}
    for has_ended, most in ((True, _ENDED_ROWS), (False, _ROWS + 1)):
        states = [it for it in job_states(state) or JOB_STATES if (it in ENDED_STATES) == has_ended]
        jobs = (
            client.jobs(states, user, most, **options | ListOptions(sort="-id")) if states else []
        )
        found |= {job.id: job for job in jobs}
    return sorted(found.values(), key=lambda job: int(job.id))


def _with_columns(jobs: list[JobInfo], options: ListOptions) -> Report:
    from taskq.columns import JOB_COLUMNS, own_columns
    from taskq.sorting import sort_keys
    from taskq_cli.drawing.result_table import filled, result_table

    own, keys = own_columns(jobs), sort_keys(options["sort"] or ())
    sorted_by = [column for column in own if any(key.names(column) for key in keys)]
    if options["array"] is None or not own:
        report = Report(job_table(jobs, [filled(column, jobs, None) for column in sorted_by]))
    else:
        lines, left_out = result_table(jobs, own, sorted_by)
        report = Report(lines, _no_room_for(left_out) if left_out else None)
    known = (*JOB_COLUMNS.values(), *own)
    if jobs and (awaited := [key.name for key in keys if not any(map(key.names, known))]):
        titles = f", only {', '.join(each.title for each in own)}" if own else ""
        return report._replace(footnote=f"no task has {awaited[0]!r} yet{titles}")
    return report


def _no_room_for(titles: list[str]) -> str:
    return f"there is no room for {first_few(titles, _TITLES_NAMED)}; --csv has them all"

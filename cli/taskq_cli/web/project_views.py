"""Projects as the page shows them, in the words of `taskq quota`."""

from taskq import ProjectInfo
from taskq_cli.drawing.quota_table import budget_note, project_rows


def projects_view(projects: list[ProjectInfo]) -> dict[str, object]:
    if not projects:
        return {}
    titles, *rows = project_rows(projects)
    headings = [title.capitalize().replace("Gpu", "GPU") for title in titles]
    return {"projects": {"headings": headings, "rows": rows, "note": budget_note(projects)}}

"""Who is in which project, and which one a job is given."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches

from msgspec.structs import replace

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.steps import Steps
from taskq_broker.model.directory import Identity
from taskq_broker.model.policy import account_of
from taskq_protocol.errors import Refused
from taskq_protocol.messages.specs import JobSpec


def identity_of(cluster: Cluster, user: str, groups: Collection[str] = ()) -> Steps[Identity]:
    while (identity := cluster.directory.look_up(user, groups)) is None:
        yield
    return identity


def groups_named(cluster: Cluster) -> set[str]:
    members = (it for each in cluster.settings.projects.values() for it in each.members)
    return {member[1:] for member in members if member.startswith("@")}


def projects_of(cluster: Cluster, user: str) -> Steps[list[str]]:
    """In the order of the file."""
    names = {user}
    if groups := groups_named(cluster):
        identity = yield from identity_of(cluster, user, groups)
        names.update(f"@{group}" for group in identity.groups)
    projects = cluster.settings.projects.items()
    return [name for name, project in projects if not names.isdisjoint(project.members)]


def users_named(cluster: Cluster) -> set[str]:
    members = (it for each in cluster.settings.projects.values() for it in each.members)
    return {*cluster.settings.users, *(member for member in members if member[0] != "@")}


def users_seen(cluster: Cluster) -> set[str]:
    """Those who have had a job or have a key. They may have no account on the broker's machine."""
    keyed = (each.name for each in cluster.members.values() if each.kind == "user" and each.name)
    return {*keyed, *cluster.unfinished_by_user, *cluster.archive.users()}


def check_user(cluster: Cluster, user: str) -> Steps[None]:
    """Refuses a name that neither taskq nor the broker's machine knows."""
    known = users_named(cluster) | users_seen(cluster)
    if user not in known and not (yield from identity_of(cluster, user)).exists:
        raise Refused(f"there is no user {user!r}", _nearest(user, known))


def check_project(cluster: Cluster, name: str) -> None:
    """For a filter. One that has been removed is known by its jobs in the queue, or its usage."""
    known = cluster.settings.projects
    if name in known or account_of(name) in cluster.scheduler.fair_share.usage:
        return
    if not any(each.spec.project == name for each in cluster.submissions.values()):
        hint = f"the projects are {', '.join(known)}" if known else "config.toml has none"
        raise Refused(f"there is no project {name!r}", hint)


def with_project(cluster: Cluster, user: str, spec: JobSpec, theirs: Sequence[str]) -> JobSpec:
    """The one that it names, or that its Slurm account does, or else the user's first."""
    name = project_of_account(cluster, spec) if spec.project is None else spec.project
    if name is None:
        return replace(spec, project=theirs[0]) if theirs else spec
    if name in theirs:
        return replace(spec, project=name)
    is_known = name in cluster.settings.projects
    fault = f"{user} is not in project {name}" if is_known else f"there is no project {name!r}"
    if theirs:
        raise Refused(fault, f"{user} can use {', '.join(theirs)}")
    raise Refused(fault, f"{user} is in no project, and can submit without one")


def with_changed_project(
    cluster: Cluster, user: str, before: JobSpec, after: JobSpec, theirs: Sequence[str]
) -> JobSpec:
    """A job stays in its project, even one that its owner has left, until it is given another."""
    account = project_of_account(cluster, after)
    if after.project == before.project:
        if account in (None, project_of_account(cluster, before)):
            return after
        after = replace(after, project=account)
    return with_project(cluster, user, after, theirs)


def with_present_project(spec: JobSpec, theirs: Sequence[str]) -> JobSpec:
    """For a job that is run again, whose owner may have joined or left projects since."""
    first = next(iter(theirs), None)
    return spec if spec.project in (first, *theirs) else replace(spec, project=first)


def project_of_account(cluster: Cluster, spec: JobSpec) -> str | None:
    account = spec.batch.options.get("account") if spec.batch else None
    return account if account in cluster.settings.projects else None


def _nearest(name: str, known: Collection[str]) -> str | None:
    nearest = get_close_matches(name, sorted(known), 1)
    return f"did you mean {nearest[0]}?" if nearest else None

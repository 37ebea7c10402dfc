"""What `scontrol show` says of a job, a node or a partition: lines of Key=value."""

import re

from taskq.submit.slurm.partitions import Partition
from taskq.text import printable
from taskq_cli.slurm.nodes import Node, gres_text
from taskq_cli.slurm.records import Record
from taskq_cli.slurm.states import exit_of
from taskq_cli.slurm.version import SLURM_VERSION
from taskq_cli.slurm.wording import moment, pairs, size, span
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.slurm import hostlists

Description = list[dict[str, object]]


def text_of(description: Description, *, on_one_line: bool) -> str:
    """A value cannot pass for one of the keys, since the = after such a word is spelled out."""
    keys = {key for line in description for key in line}

    def shown(value: object) -> str:
        text = "(null)" if value is None else printable(str(value))
        return re.sub(
            r"(?<= )([^ =]+)=", lambda it: rf"{it[1]}\x3d" if it[1] in keys else it[0], text
        )

    lines = [" ".join(f"{k}={shown(v)}" for k, v in line.items()) for line in description if line]
    return " ".join(lines) if on_one_line else "\n   ".join(lines) + "\n"


def of_job(record: Record, *, in_detail: bool) -> Description:
    job, account = record.job, record.account
    memory = "MinMemoryCPU" if record.memory_is_by_cpu else "MinMemoryNode"
    tasks_a_node = record.option("ntasks-per-node") or 0
    return [
        {"JobId": record.number, **_in_its_array(record), "JobName": job.name},
        {
            "UserId": f"{job.user}({account.uid})",
            "GroupId": f"{account.group}({account.gid})",
            "MCS_label": "N/A",
        },
        {
            "Priority": record.priority,
            "Nice": record.nice,
            "Account": record.option("account"),
            "QOS": record.qos,
        },
        {"JobState": record.state, "Reason": record.reason, "Dependency": record.dependency},
        {
            "Requeue": int(record.may_be_requeued),
            "Restarts": record.restarts,
            "BatchFlag": int(record.has_a_script),
            "Reboot": 0,
            "ExitCode": "{}:{}".format(*exit_of(job)),
        },
        {"DerivedExitCode": "0:0"} if in_detail else {},
        {"RunTime": span(record.elapsed), "TimeLimit": span(record.time_limit), "TimeMin": "N/A"},
        {"SubmitTime": moment(job.submitted_at), "EligibleTime": moment(record.eligible_at)},
        {"AccrueTime": moment(record.eligible_at)},
        {"StartTime": moment(record.start), "EndTime": moment(record.end), "Deadline": "N/A"},
        {"SuspendTime": "None", "SecsPreSuspend": 0},
        {"Partition": record.partition},
        {"ReqNodeList": record.option("nodelist"), "ExcNodeList": record.option("exclude")},
        {"NodeList": record.node_list},
        _if_set(BatchHost=next(iter(record.nodes), None)),
        {
            "NumNodes": job.nodes,
            "NumCPUs": record.cpus,
            "NumTasks": record.task_count,
            "CPUs/Task": record.cpus_per_task,
            "ReqB:S:C:T": "0:0:*:*",
        },
        {"TRES": pairs(record.resources())},
        {"Socks/Node": "*", "NtasksPerN:B:S:C": f"{tasks_a_node}:0:*:*", "CoreSpec": "*"},
        *(_placements(record) if in_detail else ()),
        {"MinCPUsNode": record.least_cpus, memory: size(record.least_memory), "MinTmpDiskNode": 0},
        {"Features": record.option("constraint"), "DelayBoot": span(0)},
        {
            "OverSubscribe": record.sharing,
            "Contiguous": 0,
            "Licenses": record.option("licenses"),
            "Network": None,
        },
        {"Command": record.command},
        {"WorkDir": job.cwd or None},
        _if_set(SystemComment=job.reason == EndReason.LAUNCH and job.message),
        _if_set(Comment=record.option("comment")),
        _if_set(StdErr=record.stderr),
        _if_set(StdIn=record.stdin),
        _if_set(StdOut=record.stdout),
        _if_set(TresPerNode=record.gres),
    ]


def _if_set(**values: object) -> dict[str, object]:
    return {key: value for key, value in values.items() if value}


def _in_its_array(record: Record) -> dict[str, object]:
    return _if_set(
        ArrayJobId=record.job.array_id, ArrayTaskId=record.task_text, ArrayTaskThrottle=record.limit
    )


def _placements(record: Record) -> Description:
    job = record.job
    gpus = [job.gpu_indices or []]
    if job.attempts and job.attempt:
        gpus = [each.gpu_indices for each in job.attempts[job.attempt - 1].placements]
    return [
        {
            "Nodes": node,
            "Mem": job.mem_mib or 0,
            "GRES": f"gpu:{len(held)}(IDX:{','.join(map(str, held))})" if held else "",
        }
        for node, held in zip(record.nodes, gpus, strict=False)
    ]


def of_node(node: Node, partitions: list[Partition], *, in_detail: bool) -> Description:
    info = node.info
    allocated = {
        "cpu": node.allocated_cpus,
        "mem": size(node.allocated_memory),
        "gres/gpu": node.gres_used.get("gpu", 0),
    }
    return [
        {"NodeName": node.name, "CoresPerSocket": 1},
        {
            "CPUAlloc": node.allocated_cpus,
            "CPUEfctv": info.cpus,
            "CPUTot": info.cpus,
            "CPULoad": "N/A",
        },
        {"AvailableFeatures": node.features},
        {"ActiveFeatures": node.features},
        {"Gres": gres_text(node.gres)},
        {"GresUsed": gres_text(node.gres_used)} if in_detail else {},
        {"NodeAddr": node.name, "NodeHostName": node.name, "Version": SLURM_VERSION},
        {
            "RealMemory": info.memory_total_mib,
            "AllocMem": node.allocated_memory,
            "FreeMem": info.memory_free_mib,
            "Sockets": info.cpus,
            "Boards": 1,
        },
        {"State": node.full_state.upper(), "ThreadsPerCore": 1, "TmpDisk": 0, "Weight": 1},
        {"Partitions": ",".join(each.name for each in partitions if node.name in each.nodes)},
        {"CfgTRES": pairs(_resources([node]) | {"node": 0})},
        {"AllocTRES": pairs(allocated)},
        _if_set(Reason=node.reason),
    ]


def of_partition(partition: Partition, nodes: list[Node]) -> Description:
    resources = _resources(nodes)
    return [
        {"PartitionName": partition.name},
        {"AllowGroups": "ALL", "AllowAccounts": "ALL", "AllowQos": "ALL"},
        {"AllocNodes": "ALL", "Default": "YES" if partition.is_default else "NO", "QoS": "N/A"},
        {
            "DefaultTime": span(partition.default_time) if partition.default_time else "NONE",
            "ExclusiveUser": "NO",
            "GraceTime": 0,
            "Hidden": "NO",
        },
        {
            "MaxNodes": "UNLIMITED",
            "MaxTime": span(partition.max_time),
            "MinNodes": 0,
            "MaxCPUsPerNode": "UNLIMITED",
        },
        {"Nodes": hostlists.compress(node.name for node in nodes) or None},
        {"PriorityJobFactor": 1, "PriorityTier": 1, "RootOnly": "NO", "OverSubscribe": "NO"},
        {"State": "UP", "TotalCPUs": resources["cpu"], "TotalNodes": len(nodes)},
        {"DefMemPerNode": "UNLIMITED", "MaxMemPerNode": "UNLIMITED"},
        {"TRES": pairs(resources)},
    ]


def _resources(nodes: list[Node]) -> dict[str, object]:
    cpus = sum(node.info.cpus for node in nodes)
    return {
        "cpu": cpus,
        "mem": size(sum(node.info.memory_total_mib for node in nodes)),
        "node": len(nodes),
        "billing": cpus,
        "gres/gpu": sum(node.gres.get("gpu", 0) for node in nodes),
    }

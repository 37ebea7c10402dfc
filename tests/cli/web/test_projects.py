"""Projects on the page and in /metrics."""

from tests.harness import eventually
from tests.harness.daemons import write_config


def test_projects_show_once_there_are_any(cluster, site):
    cluster.add_node()
    assert "projects" not in site.api("cluster")
    write_config(cluster.home, projects={"vision": {"gpus": 2, "gpu_hours": 10}})
    cluster.client.admin.reload()
    shown = eventually(lambda: site.api("cluster").get("projects"))
    assert dict(zip(shown["headings"], shown["rows"][0], strict=True)) == {
        "Project": "vision",
        "GPUs": "0",
        "Guaranteed": "2",
        "GPU-hours": "0",
        "Budget": "10",
        "Left": "10",
    }
    assert 'taskq_project_budget_gpu_seconds{project="vision"} 36000.0' in site.get("/metrics").text

"""`label-studio-ml start ml_backend` with PyPI's 1.0.9, whose old Flask needs an environment of its own."""

import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import httpx
import psutil
import pytest

from maskloop.launch.ports import reserve_port
from maskloop.loop.registry import Registry
from maskloop.studio.connect import connect
from maskloop.workspace import Workspace
from tests.backend.payloads import centre, point
from tests.stack import annotate, eventually

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture
def sdk_bin(tmp_path):
    """An environment whose own packages come first, and which borrows the heavy ones from this one."""
    venv.create(tmp_path / "env")
    (site_packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (site_packages / "borrowed.pth").write_text(
        f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    )
    install = ["install", "--quiet", "--no-warn-conflicts", "label-studio-ml==1.0.9"]
    subprocess.run([tmp_path / "env/bin/python", "-m", "pip", *install], check=True)
    return tmp_path / "env/bin"


@pytest.mark.slow
def test_the_official_sdk_serves_clicks_and_fits(up, demo, sdk_bin, tmp_path):
    workspace, sample = tmp_path / "workspace", demo.samples[0]
    env = (
        os.environ
        | up.env
        | {"PATH": f"{sdk_bin}{os.pathsep}{os.environ['PATH']}", "MASKLOOP_WORKSPACE": str(workspace)}
    )
    with reserve_port(19190) as port, up.project() as project_id:
        url = f"http://127.0.0.1:{port}"
        server = psutil.Popen(
            [sdk_bin / "label-studio-ml", "start", "ml_backend", "--port", str(port)], cwd=REPOSITORY, env=env
        )
        try:
            eventually(lambda: httpx.get(f"{url}/health").is_success)
            assert httpx.get(f"{url}/health", headers={"Host": "rebound.example"}).status_code == 403
            first, second = up.upload(project_id, sample.path, demo.samples[1].path)
            connect(up.studio, project_id, url, None, status_url=url)

            (backend,) = up.studio.request("GET", "/api/ml/", params={"project": project_id})
            request = {
                "task": first,
                "context": {"result": point("p", centre(sample.instances[0]), sample.size_hw)},
            }
            answer = up.studio.request(
                "POST", f"/api/ml/{backend['id']}/interactive-annotating", json=request
            )
            assert [result["type"] for result in answer["data"]["result"]] == ["polygon", "labels"]

            annotate(up.studio, first, sample)
            eventually(lambda: Registry(Workspace(workspace).projects()[0].rounds).serving_round())
            task = up.studio.request("GET", f"/api/projects/{project_id}/next/")
            assert (task["id"], task["predictions"][0]["model_version"]) == (second, "maskloop-round-1")
            assert task["predictions"][0]["result"]
        finally:
            for process in [*server.children(recursive=True), server]:
                process.kill()

"""The deployment files: their settings, and the proxy's configuration run by a real nginx."""

import shutil
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx
import pytest
import yaml

from app.settings import Settings
from tests.support.environment import skip_or_fail
from tests.support.postgres import Postgres
from tests.support.project import PROJECT_ROOT
from tests.support.server import Client, SubprocessServer, assert_error_response, find_free_port

SERVICES = yaml.safe_load((PROJECT_ROOT / "compose.yaml").read_text())["services"]
DEPLOYMENT, _ = yaml.safe_load_all((PROJECT_ROOT / "deploy/kubernetes.yaml").read_text())
POD = DEPLOYMENT["spec"]["template"]["spec"]


def test_deployment_variables_are_settings():
    variable_names = {
        *SERVICES["replica-1"]["environment"],
        *(variable["name"] for variable in POD["containers"][0]["env"]),
    }
    assert variable_names - {f"KNN_{name.upper()}" for name in Settings.model_fields} == {"PGPASSWORD"}


def test_compose_publishes_only_proxy_on_loopback():
    published = [(name, port.split(":")[0]) for name, service in SERVICES.items() for port in service.get("ports", [])]
    assert published == [("proxy", "127.0.0.1")]


def test_compose_has_no_default_password_or_key():
    assert SERVICES["database"]["environment"]["POSTGRES_PASSWORD"].startswith("${POSTGRES_PASSWORD:?")
    assert SERVICES["replica-1"]["environment"]["KNN_API_KEY"].startswith("${KNN_API_KEY:?")


@contextmanager
def run_proxy(directory, replicas):
    """Yield the URL of nginx with deploy/nginx.conf, in which only the addresses are changed."""
    if not shutil.which("nginx"):
        skip_or_fail("needs nginx")
    address = f"127.0.0.1:{find_free_port()}"
    site = (PROJECT_ROOT / "deploy/nginx.conf").read_text().replace("listen 8080", f"listen {address}")
    for number, replica in enumerate(replicas, 1):
        site = site.replace(f"replica-{number}:8000", f"127.0.0.1:{replica.port}")
    paths = "".join(f"{module}_temp_path {module};" for module in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    main = "daemon off; master_process off; pid nginx.pid; events {}"
    (directory / "nginx.conf").write_text(f"{main} http {{ {paths}\n{site} }}")
    with subprocess.Popen(["nginx", "-p", directory, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            for _ in range(100):
                with suppress(httpx.ConnectError):
                    httpx.get(f"http://{address}/healthz", trust_env=False)
                    break
                time.sleep(0.1)
            yield f"http://{address}"
        finally:
            nginx.terminate()


@pytest.mark.slow
@pytest.mark.postgres
def test_proxy_serves_large_upload_after_replica_failure(tmp_path_factory):
    table = "x,note,label\n" + "".join(f"{x / 2},{'z' * 1000},{'ab'[x % 2]}\n" for x in range(50_000))
    with Postgres() as database:
        variables = {
            "KNN_DATABASE_URL": database.create_database().replace(f":{database.password}", ""),
            "PGPASSWORD": database.password,
            "KNN_API_KEY": "test-key",
        }
        with (
            SubprocessServer(tmp_path_factory.mktemp("replica"), **variables) as first,
            SubprocessServer(tmp_path_factory.mktemp("replica"), **variables) as second,
            run_proxy(tmp_path_factory.mktemp("proxy"), [first, second]) as url,
            Client(url, headers={"Authorization": "Bearer test-key"}) as client,
        ):
            assert assert_error_response(
                client.post_file("/models", table, headers={"Authorization": "Bearer wrong"}), 401
            )
            name = client.create_model(table, ignore="note")["name"]
            assert [client.predict_one(name, [0.6])["label"] for _ in range(6)] == ["b"] * 6
            assert all("/predict" in replica.log for replica in (first, second))

            first.kill()
            assert [client.predict_one(name, [0.9])["label"] for _ in range(6)] == ["a"] * 6
            second.kill()
            assert assert_error_response(client.post_predict(name, [[0.9]]), 503)["code"] == "no_replica"

"""helm and Go's clients, against stowage's own listener and against the example in Python."""

import json

from processes import BUILD_SECONDS, ROOT, program, run, server

from servers import HERE, crd, custom, deployment


def write_chart(folder):
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}}
    hook = {"name": "hook", "annotations": {"helm.sh/hook": "pre-install,pre-upgrade"}}
    files = {
        "Chart.yaml": {"apiVersion": "v2", "name": "web", "version": "1.0.0"},
        "crds/robots.yaml": crd("robots"),
        "templates/deployment.yaml": deployment("web", image="web:{{ .Values.tag }}"),
        "templates/robot.yaml": custom("Robot", "mop", {"tag": "{{ .Values.tag }}"}),
        "templates/service.yaml": service,
        "templates/hook.yaml": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": hook},
    }
    for name, document in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(document))


def test_helm_installs_upgrades_rolls_back_and_uninstalls(frontend, tmp_path):
    write_chart(tmp_path / "chart")
    robot, web = "/apis/example.com/v1/namespaces/shop/robots/mop", "/apis/apps/v1/namespaces/shop/deployments/web"

    def tags():
        image = frontend.ok("GET", web)["spec"]["template"]["spec"]["containers"][0]["image"]
        return image.removeprefix("web:"), frontend.ok("GET", robot)["spec"]["tag"]

    is_helm_4 = frontend.helm("version --short").startswith("v4")
    for side in (["--server-side=true"], ["--server-side=false"]) if is_helm_4 else ([],):
        frontend.helm("install web -n shop --create-namespace --set tag=a", tmp_path / "chart", *side)
        frontend.helm("upgrade web -n shop --set tag=b", tmp_path / "chart")
        assert tags() == ("b", "b")
        frontend.helm("rollback web 1 -n shop")
        assert tags() == ("a", "a")
        history = json.loads(frontend.helm("history web -n shop -o json"))
        assert [it["status"] for it in history] == ["superseded", "superseded", "deployed"]
        frontend.helm("uninstall web -n shop --wait")
        assert not frontend.has(web) and not frontend.has(robot)
        assert frontend.ok("GET", "/api/v1/namespaces/shop/secrets")["items"] == []


def test_client_go_works_with_its_defaults(frontend):
    assert frontend.run([program("go"), "test", "-count=1", "."], cwd=HERE / "clientgo").startswith("ok")


def test_a_controller_runtime_manager_passes_its_test_on_stowage():
    command = ["env", f"STOWAGE={server()}", program("go"), "test", "-count=1", "."]
    assert run(command, ROOT / "examples/operator", BUILD_SECONDS).startswith("ok")

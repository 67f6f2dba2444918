"""Namespaces, CRDs and garbage under --standalone, and under kube-controller-manager without it."""

import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from processes import program, running, server
from slow_link import SlowLink

import cluster
from servers import CRDS, MERGE, NAMESPACES, Stowage, crd, custom, eventually, owned_by

HOLD, RELEASE = {"finalizers": ["example.com/hold"]}, {"metadata": {"finalizers": None}}
VERSION = "storage.stowage.dev/v1"
STRANGER = {"apiVersion": "unknown.example/v1", "kind": "Stranger", "metadata": {"name": "a", "uid": "1"}}


def etcdctl(url, *arguments):
    subprocess.run([program("etcdctl", "STOWAGE_TEST_ETCDCTL"), "--endpoints", url, *arguments], check=True)


def pause(stowage):
    stowage.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, stowage.process.pid, os.WSTOPPED | os.WNOWAIT)


class Family:
    """ConfigMaps, Secrets and Robots in one namespace."""

    def __init__(self, api, namespace):
        self.api, self.namespace = api, namespace

    def path(self, it):
        root = "/apis/example.com/v1" if it["kind"] == "Robot" else "/api/v1"
        return f"{root}/namespaces/{self.namespace}/{it['kind'].lower()}s/{it['metadata']['name']}"

    def add(self, kind, name, *owners, blocks=True, **metadata):
        new = {"apiVersion": "example.com/v1" if kind == "Robot" else "v1", "kind": kind}
        new["metadata"] = {"name": name, **owned_by(*owners, blocks=blocks), **metadata}
        return self.api.ok("POST", self.path(new).rpartition("/")[0], new)

    def delete(self, it, policy=None):
        self.api.ok("DELETE", self.path(it), {"propagationPolicy": policy})

    def metadata(self, it):
        return self.api.ok("GET", self.path(it))["metadata"]

    def await_gone(self, *objects):
        eventually(lambda: not any(self.api.has(self.path(it)) for it in objects))

    def settle(self):
        """Returns once the collector has had a turn."""
        owner = self.add("ConfigMap", "passing")
        dependent = self.add("ConfigMap", "passing-too", owner)
        self.delete(owner)
        self.await_gone(dependent)


@pytest.fixture(scope="module", params=["standalone", "kube-controller-manager"])
def collected(request, backend, tmp_path_factory):
    home, is_standalone = tmp_path_factory.mktemp("collected"), request.param == "standalone"
    with contextlib.ExitStack() as stack:
        stowage = stack.enter_context(Stowage(home, *backend(), *["--standalone"] * is_standalone))
        stowage.ok("POST", CRDS, crd("robots"))
        if not is_standalone:
            manager = program("kube-controller-manager", "STOWAGE_TEST_KUBE_CONTROLLER_MANAGER")
            flags = ["--controllers=garbagecollector,namespace", "--secure-port=0", "--kube-api-qps=500"]
            stack.enter_context(
                running([manager, "--kubeconfig", stowage.kubeconfig, *flags], home, "Proceeding to collect")
            )
        yield stowage


NUMBERS = itertools.count()


@pytest.fixture
def family(collected):
    name = f"family-{next(NUMBERS)}"
    collected.namespace(name)
    return Family(collected, name)


def test_background_takes_all_that_only_the_owner_kept(family):
    owner, other = family.add("Robot", "owner"), family.add("Secret", "other")
    child = family.add("ConfigMap", "child", owner)
    grandchild, shared = family.add("Robot", "grandchild", child), family.add("ConfigMap", "shared", owner, other)
    family.delete(owner)
    family.await_gone(child, grandchild)
    eventually(lambda: [it["name"] for it in family.metadata(shared)["ownerReferences"]] == ["other"])


def test_an_owner_of_the_same_name_is_another_owner(family):
    first = family.add("Secret", "owner")
    family.delete(first)
    second = family.add("Secret", "owner")
    kept, stale = family.add("ConfigMap", "kept", second), family.add("ConfigMap", "stale", first)
    family.await_gone(stale)
    assert family.metadata(kept) == kept["metadata"]


def test_foreground_waits_for_the_dependents_that_block(family):
    owner = family.add("Robot", "owner")
    child = family.add("ConfigMap", "child", owner)
    grandchild, loose = (
        family.add("ConfigMap", "grandchild", child, **HOLD),
        family.add("Secret", "loose", owner, blocks=False, **HOLD),
    )
    family.settle()
    family.delete(owner, "Foreground")
    eventually(lambda: all("deletionTimestamp" in family.metadata(it) for it in (grandchild, loose)))
    family.settle()
    assert [family.metadata(it)["finalizers"] for it in (owner, child)] == [["foregroundDeletion"]] * 2
    family.api.ok("PATCH", family.path(grandchild), RELEASE, MERGE)
    family.await_gone(owner, child, grandchild)


def test_foreground_gets_through_a_circle(family):
    first = family.add("ConfigMap", "first")
    second = family.add("ConfigMap", "second", first)
    family.api.ok("PATCH", family.path(first), {"metadata": owned_by(second)}, MERGE)
    family.settle()
    family.delete(first, "Foreground")
    family.await_gone(first, second)


def test_an_owner_of_another_kind_is_another_owner(family):
    owner = family.add("Secret", "owner")
    family.settle()
    family.await_gone(family.add("ConfigMap", "dependent", owner | {"kind": "ConfigMap"}))


def test_orphan_leaves_the_dependents(family):
    owner = family.add("Robot", "owner")
    child = family.add("ConfigMap", "child", owner)
    family.settle()
    family.delete(owner, "Orphan")
    family.await_gone(owner)
    family.settle()
    assert "ownerReferences" not in family.metadata(child)


def test_an_owner_that_cannot_be_looked_up_keeps_its_dependent(family):
    dependent = family.add("ConfigMap", "dependent", STRANGER)
    role = {"metadata": {"name": family.namespace, **owned_by(dependent | {"metadata": {"name": "no", "uid": "2"}})}}
    role = family.api.ok("POST", roles := "/apis/rbac.authorization.k8s.io/v1/clusterroles", role)
    family.settle()
    assert family.metadata(dependent) == dependent["metadata"]
    assert family.api.ok("GET", f"{roles}/{family.namespace}") == role


def test_a_deleted_namespace_goes_after_its_objects(family):
    held, plain = family.add("Robot", "held", **HOLD), family.add("Secret", "plain")
    family.api.ok("DELETE", path := f"{NAMESPACES}/{family.namespace}")
    family.await_gone(plain)
    eventually(lambda: "robots.example.com" in str(family.api.ok("GET", path)["status"].get("conditions")))
    family.api.ok("PATCH", family.path(held), RELEASE, MERGE)
    eventually(lambda: not family.api.has(path))


def test_the_usual_namespaces_are_there_from_the_start_and_stay(start):
    stowage = start("--standalone")
    names = [it["metadata"]["name"] for it in stowage.ok("GET", NAMESPACES)["items"]]
    assert names == ["default", "kube-node-lease", "kube-public", "kube-system"]
    assert "may not be deleted" in stowage.refused(403, "DELETE", f"{NAMESPACES}/default")


@pytest.mark.parametrize(
    "call",
    [("GET", f"{NAMESPACES}/default"), ("POST", f"{NAMESPACES}/default/configmaps", {"metadata": {"name": "a"}})],
    ids=["get", "create"],
)
def test_no_call_misses_the_usual_namespaces_after_a_start_that_could_not_create_them(
    etcd_url, other_etcd, tmp_path, call
):
    with SlowLink(urlsplit(other_etcd).port) as link:
        config = two_clusters(f"late-{call[0]}", etcd_url, link.url, elsewhere="namespaces")
        link.is_down = True
        with Stowage(tmp_path, "--standalone", config=config) as stowage:
            stowage.refused(503, *call)
            eventually(lambda: "cannot follow the usual namespaces" in stowage.log.read_text())
            link.is_down = False
            first = eventually(lambda: (answer := stowage.send(*call)).code != 503 and answer)
            assert first.code in (200, 201), first.bytes


def test_a_stray_key_does_not_keep_the_usual_namespaces_away(etcd_url, tmp_path):
    etcdctl(etcd_url, "put", "/stray/namespaces/x%y", "junk")
    with Stowage(tmp_path, "--standalone", "--etcd-servers", etcd_url, "--etcd-prefix=/stray") as stowage:
        assert stowage.has(f"{NAMESPACES}/default")


def test_a_create_in_the_deleted_usual_namespace_brings_it_back(start):
    stowage, path = start("--standalone"), f"{NAMESPACES}/kube-node-lease"
    old = stowage.ok("DELETE", path)["metadata"]["uid"]
    eventually(lambda: stowage.send("GET", path).json.get("metadata", {}).get("uid") != old)
    Family(stowage, "kube-node-lease").add("ConfigMap", "a")


def test_nothing_is_created_in_a_namespace_that_is_missing_or_terminating(standalone, namespace):
    held = Family(standalone, namespace).add("ConfigMap", "held", **HOLD)
    standalone.ok("DELETE", f"{NAMESPACES}/{namespace}")
    new = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a"}}
    for where, code in ((namespace, 403), ("missing", 404)):
        services = f"{NAMESPACES}/{where}/services"
        for query in ("", "&dryRun=All"):
            assert where in standalone.refused(code, "POST", f"{services}?{query}", new)
            assert where in standalone.refused(code, "PUT", f"{services}/a?{query}", new)
            apply = f"{services}/a?fieldManager=m{query}", new, "application/apply-patch+yaml"
            assert where in standalone.refused(code, "PATCH", *apply)
    causes = standalone.send("POST", f"{NAMESPACES}/{namespace}/services", new).json["details"]["causes"]
    assert [cause["reason"] for cause in causes] == ["NamespaceTerminating"]
    standalone.ok("PATCH", Family(standalone, namespace).path(held), RELEASE, MERGE)


def test_what_was_stored_without_a_namespace_is_left_alone(start):
    stowage = start()
    early = Family(stowage, "never-created").add("ConfigMap", "early")
    stowage.kill()
    stowage.flags.append("--standalone")
    stowage.start()
    Family(stowage, "default").settle()
    assert Family(stowage, "never-created").metadata(early) == early["metadata"]


def test_a_job_leaves_its_pods_unless_the_delete_says_otherwise(standalone, namespace):
    family, jobs = Family(standalone, namespace), f"/apis/batch/v1/namespaces/{namespace}/jobs"
    pods = [family.add("Pod", name, standalone.ok("POST", jobs, {"metadata": {"name": name}})) for name in "ab"]
    standalone.ok("DELETE", f"{jobs}/a")
    standalone.ok("DELETE", f"{jobs}/b?propagationPolicy=Background")
    family.await_gone(pods[1])
    eventually(lambda: not standalone.has(f"{jobs}/a"))
    assert "ownerReferences" not in family.metadata(pods[0])


def test_a_deleted_crd_takes_its_objects_and_their_dependents(start):
    stowage = start("--standalone")
    stowage.ok("POST", CRDS, crd("robots"))
    family, path = Family(stowage, "default"), f"{CRDS}/robots.example.com"
    held = family.add("Robot", "held", **HOLD)
    dependent = family.add("ConfigMap", "dependent", held)
    stowage.ok("DELETE", f"{path}?dryRun=All")
    assert "deletionTimestamp" not in stowage.ok("GET", path)["metadata"]
    stowage.ok("DELETE", path)
    eventually(lambda: "deletionTimestamp" in family.metadata(held))
    assert "terminating" in stowage.refused(403, "POST", family.path(held).rpartition("/")[0], custom("Robot", "late"))
    stowage.ok("PATCH", family.path(held), RELEASE, MERGE)
    eventually(lambda: not stowage.has(path))
    family.await_gone(dependent)


@pytest.mark.parametrize("policy", ["Foreground", "Orphan"])
def test_a_crd_stays_usable_when_the_collector_changes_it(start, policy):
    stowage, roles = start("--standalone"), "/apis/rbac.authorization.k8s.io/v1/clusterroles"
    owned, path = crd("robots"), f"{CRDS}/robots.example.com"
    owned["metadata"] |= owned_by(stowage.ok("POST", roles, {"metadata": {"name": "owner"}}))
    spec = stowage.ok("POST", CRDS, owned)["spec"]
    stowage.ok("DELETE", f"{roles}/owner?propagationPolicy=Orphan")
    eventually(lambda: not stowage.has(f"{roles}/owner"))
    assert stowage.ok("GET", path)["spec"] == spec
    Family(stowage, "default").add("Robot", "a")
    stowage.ok("DELETE", f"{path}?propagationPolicy={policy}")
    eventually(lambda: not stowage.has(path))
    assert "cannot follow" not in stowage.log.read_text()


def test_a_deleted_crd_lets_its_objects_orphan_their_dependents(start):
    stowage, path = start("--standalone"), f"{CRDS}/robots.example.com"
    stowage.ok("POST", CRDS, crd("robots"))
    family = Family(stowage, "default")
    orphan = family.add("ConfigMap", "orphan", family.add("Robot", "owner", finalizers=["orphan"]))
    stowage.ok("DELETE", path)
    eventually(lambda: not stowage.has(path))
    assert "ownerReferences" not in family.metadata(orphan)


def test_foreground_gets_through_a_circle_that_is_deleted_all_at_once(start):
    stowage = start()
    family = Family(stowage, "default")
    first = family.add("ConfigMap", "first")
    second = family.add("Secret", "second", first)
    third = family.add("ConfigMap", "third", second)
    stowage.ok("PATCH", family.path(first), {"metadata": owned_by(third)}, MERGE)
    for it in (first, second, third):
        family.delete(it, "Foreground")
    stowage.kill()
    stowage.flags.append("--standalone")
    stowage.start()
    family.await_gone(first, second, third)


def test_foreground_takes_the_dependents_that_do_not_block_while_a_finalizer_holds_the_owner(standalone, namespace):
    family = Family(standalone, namespace)
    owner = family.add("Secret", "owner", **HOLD)
    dependents = [family.add("ConfigMap", f"d-{n}", owner, blocks=False) for n in range(300)]
    family.settle()
    family.delete(owner, "Foreground")
    family.await_gone(*dependents)


def test_a_dependent_outside_its_owners_namespace_blocks_nothing(standalone, namespace):
    family = Family(standalone, namespace)
    owner = family.add("ConfigMap", "owner")
    role = {"metadata": {"name": namespace, **owned_by(owner, blocks=True)}}
    standalone.ok("POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", role)
    family.settle()
    family.delete(owner, "Foreground")
    family.await_gone(owner)


def test_no_one_request_deletes_the_objects_of_every_namespace(standalone, namespace):
    family = Family(standalone, namespace)
    kept = family.add("ConfigMap", "kept")
    assert "one at a time" in standalone.refused(405, "DELETE", NAMESPACES)
    standalone.refused(405, "DELETE", "/api/v1/configmaps")
    assert "deletionTimestamp" not in standalone.ok("GET", f"{NAMESPACES}/{namespace}")["metadata"] | family.metadata(
        kept
    )
    (namespaces,) = (it for it in standalone.ok("GET", "/api/v1")["resources"] if it["name"] == "namespaces")
    assert "deletecollection" not in namespaces["verbs"]


def test_a_crd_does_not_take_objects_that_a_file_still_serves(start):
    stowage = start("--standalone", config=[crd("robots")])
    stowage.ok("POST", CRDS, crd("robots"))
    robot = Family(stowage, "default").add("Robot", "a")
    stowage.refused(409, "DELETE", f"{CRDS}/robots.example.com")
    assert Family(stowage, "default").metadata(robot) == robot["metadata"]


def test_a_kill_at_any_point_leaves_nothing_undone(start):
    stowage, rng = start("--standalone"), random.Random(1)
    stowage.ok("POST", CRDS, crd("robots"))
    stowage.namespace("doomed")
    doomed, family = Family(stowage, "doomed"), Family(stowage, "default")
    owners = {policy: family.add("ConfigMap", policy.lower()) for policy in ("Background", "Foreground", "Orphan")}
    dependents = {
        policy: [family.add("Secret", f"{policy.lower()}-{n}", it) for n in range(30)] for policy, it in owners.items()
    }
    contents = [doomed.add("Secret", f"s-{n}") for n in range(30)]
    for number in range(30):
        family.add("Robot", f"r-{number}")
    for policy, owner in owners.items():
        family.delete(owner, policy)
    for path in (ends := [f"{NAMESPACES}/doomed", f"{CRDS}/robots.example.com"]):
        stowage.ok("DELETE", path)
    for _ in range(8):
        stowage.kill()
        stowage.start()
        time.sleep(rng.uniform(0, 0.15))
    eventually(lambda: not any(map(stowage.has, ends)))
    doomed.await_gone(*contents)
    family.await_gone(*owners.values(), *dependents["Background"], *dependents["Foreground"])
    family.settle()
    assert not any("ownerReferences" in family.metadata(it) for it in dependents["Orphan"])


def two_clusters(prefix, main, other, elsewhere="secrets"):
    """One resource is in the other."""
    clusters = [{"name": name, "etcd": {"servers": [url]}} for name, url in (("main", main), ("other", other))]
    rules = {
        "default": {"cluster": "main", "prefix": f"/{prefix}"},
        "overrides": [{"resource": elsewhere, "cluster": "other"}],
    }
    return [{"apiVersion": VERSION, "kind": "StorageConfiguration", "clusters": clusters} | rules]


@pytest.fixture(scope="module")
def other_etcd():
    with cluster.etcd() as url:
        yield url


def test_a_create_that_is_on_its_way_cannot_land_in_a_namespace_that_has_gone(etcd_url, other_etcd, tmp_path):
    with (
        SlowLink(urlsplit(other_etcd).port) as link,
        Stowage(tmp_path / "slow", "--standalone", config=two_clusters("race", etcd_url, link.url)) as slow,
        Stowage(tmp_path / "quick", "--standalone", config=two_clusters("race", etcd_url, other_etcd)) as quick,
        ThreadPoolExecutor() as pool,
    ):
        path = slow.namespace("doomed")
        Family(slow, "doomed").add("Secret", "first")
        link.hold_from(b"late-secret")
        late = pool.submit(slow.send, "POST", f"{path}/secrets", {"metadata": {"name": "late-secret"}})
        assert link.is_holding.wait(60)
        # Frozen, it cannot give up on the write, which has found the namespace active.
        pause(slow)
        quick.ok("DELETE", path)
        eventually(lambda: not quick.has(path))
        link.release()
        slow.process.send_signal(signal.SIGCONT)
        assert late.result().code >= 400
        assert quick.ok("GET", f"{path}/secrets")["items"] == []


@pytest.mark.parametrize(("kind", "elsewhere"), [("Secret", "secrets"), ("Robot", "robots.example.com")])
def test_a_slow_replica_does_not_empty_a_namespace_or_a_crd_that_was_created_again(
    etcd_url, other_etcd, tmp_path, kind, elsewhere
):
    def config(url):
        return two_clusters(f"again-{kind}", etcd_url, url, elsewhere)

    def create():
        quick.send("POST", NAMESPACES, {"metadata": {"name": "shop"}})
        quick.send("POST", CRDS, crd("robots"))

    with (
        SlowLink(urlsplit(other_etcd).port) as link,
        Stowage(tmp_path / "slow", "--standalone", config=config(link.url)) as slow,
        Stowage(tmp_path / "quick", "--standalone", config=config(other_etcd)) as quick,
    ):
        family, path = Family(quick, "shop"), f"{NAMESPACES}/shop" if kind == "Secret" else f"{CRDS}/{elsewhere}"
        create()
        old = family.add(kind, "old", **HOLD)
        eventually(lambda: slow.send("GET", family.path(old)).code == 200)
        quick.ok("DELETE", path)
        eventually(lambda: "deletionTimestamp" in family.metadata(old))
        # Its next look for objects is held up, after it has found their holder terminating.
        link.hold_from(f"/{elsewhere.partition('.')[0]}/".encode())
        assert link.is_holding.wait(60)
        pause(slow)
        quick.ok("PATCH", family.path(old), RELEASE, MERGE)
        eventually(lambda: not quick.has(path))
        create()
        new = family.add(kind, "new")
        link.release()
        slow.process.send_signal(signal.SIGCONT)
        eventually(lambda: slow.send("GET", family.path(new)).code in (200, 404))
        time.sleep(1)  # What must not happen gives no sign to wait for.
        assert family.metadata(new) == new["metadata"]


@contextlib.contextmanager
def kept_busy(family, it):
    """Two clients patch it without a pause."""

    def patch():
        while not done.is_set():
            family.api.send("PATCH", family.path(it), {"metadata": {"labels": {"turn": str(next(NUMBERS))}}}, MERGE)

    done = threading.Event()
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(patch) for _ in range(2)]
        try:
            eventually(lambda: "labels" in family.metadata(it))
            yield
        finally:
            done.set()
    for writer in writers:
        writer.result()


@pytest.mark.parametrize("busy", ["owner", "dependent"])
@pytest.mark.parametrize("deleted", ["namespace", "crd", "Foreground", "Orphan"])
def test_a_busy_object_holds_up_no_deletion(etcd_url, tmp_path, busy, deleted):
    with Stowage(tmp_path, "--standalone", "--etcd-servers", etcd_url, f"--etcd-prefix=/{busy}-{deleted}") as stowage:
        stowage.ok("POST", CRDS, crd("robots"))
        holders = {"namespace": stowage.namespace("shop"), "crd": f"{CRDS}/robots.example.com"}
        family = Family(stowage, "shop")
        owner = family.add("Robot", "owner")
        dependent = family.add("ConfigMap", "dependent", owner)
        with kept_busy(family, owner if busy == "owner" else dependent):
            path = holders.get(deleted, family.path(owner))
            stowage.ok("DELETE", path, {} if deleted in holders else {"propagationPolicy": deleted})
            eventually(lambda: not stowage.has(path))
            assert stowage.has(family.path(dependent)) == (deleted == "Orphan")


def test_foreground_gets_past_a_crd_that_its_own_object_owns(start):
    stowage, path = start("--standalone"), f"{CRDS}/robots.example.com"
    stowage.ok("POST", CRDS, crd("robots", scope="Cluster"))
    robot = stowage.ok("POST", "/apis/example.com/v1/robots", custom("Robot", "a"))
    stowage.ok("PATCH", path, {"metadata": owned_by(robot)}, MERGE)
    stowage.ok("DELETE", "/apis/example.com/v1/robots/a?propagationPolicy=Foreground")
    eventually(lambda: not stowage.has(path))


def test_a_crd_stays_until_the_dependents_of_its_objects_are_collected(etcd_url, other_etcd, tmp_path):
    with (
        SlowLink(urlsplit(other_etcd).port) as link,
        Stowage(tmp_path, "--standalone", config=two_clusters("stranded", etcd_url, link.url)) as stowage,
    ):
        stowage.ok("POST", CRDS, crd("robots"))
        family, path = Family(stowage, "default"), f"{CRDS}/robots.example.com"
        robot = family.add("Robot", "owner")
        only, shared = family.add("Secret", "only", robot), family.add("Secret", "shared", robot, STRANGER)
        stowage.kill()
        link.is_down = True
        stowage.start()
        stowage.ok("DELETE", path)
        eventually(lambda: "cannot clean up after customresourcedefinitions" in stowage.log.read_text())
        link.is_down = False
        eventually(lambda: not stowage.has(path))
        assert not stowage.has(family.path(only))
        assert [it["kind"] for it in family.metadata(shared)["ownerReferences"]] == ["Stranger"]


def test_an_owner_that_was_overwritten_in_etcd_is_gone(etcd_url, tmp_path):
    with Stowage(tmp_path, "--standalone", "--etcd-servers", etcd_url, "--etcd-prefix=/overwritten") as stowage:
        stowage.ok("POST", CRDS, crd("robots"))
        family = Family(stowage, "default")
        owner = family.add("Robot", "owner")
        dependent = family.add("ConfigMap", "dependent", owner)
        # Only a watch of Robots shows this one.
        family.await_gone(family.add("Robot", "garbage", owner | {"metadata": {"name": "none", "uid": "1"}}))
        other = json.dumps(owner | {"metadata": {"name": "owner", "namespace": "default", "uid": "2"}})
        key = "/overwritten/example.com/robots/default/owner"
        etcdctl(etcd_url, "put", key, other)
        family.await_gone(dependent)


def test_a_cluster_that_is_down_makes_no_owner_gone_and_no_namespace_empty(etcd_url, other_etcd, tmp_path):
    with (
        SlowLink(urlsplit(other_etcd).port) as link,
        Stowage(tmp_path, "--standalone", config=two_clusters("outage", etcd_url, link.url)) as stowage,
    ):
        family, doomed = Family(stowage, "default"), stowage.namespace("doomed")
        owner, orphaning = family.add("Secret", "owner"), family.add("ConfigMap", "orphaning")
        dependent, orphan = family.add("ConfigMap", "dependent", owner), family.add("Secret", "orphan", orphaning)
        Family(stowage, "doomed").add("Secret", "inside")
        stowage.kill()
        link.is_down = True
        stowage.start()
        family.delete(orphaning, "Orphan")
        stowage.ok("DELETE", doomed)
        eventually(lambda: "secrets: " in str(stowage.ok("GET", doomed)["status"].get("conditions")))
        family.settle()
        assert family.metadata(dependent) == dependent["metadata"]
        assert family.metadata(orphaning)["finalizers"] == ["orphan"]

        link.is_down = False
        eventually(lambda: not stowage.has(doomed))
        family.await_gone(orphaning)
        assert "ownerReferences" not in family.metadata(orphan)
        family.delete(owner)
        family.await_gone(dependent)


@pytest.mark.parametrize("policy", ["Background", "Foreground"])
def test_an_owner_that_no_watch_has_shown_takes_its_dependents(etcd_url, tmp_path, policy):
    prefix = f"/unwatched-{policy}"
    # No watch of Secrets gets past this value.
    etcdctl(etcd_url, "put", damaged := f"{prefix}/secrets/aside/damaged", "junk")
    with Stowage(tmp_path, "--standalone", "--etcd-servers", etcd_url, "--etcd-prefix", prefix) as stowage:
        eventually(lambda: "cannot follow secrets" in stowage.log.read_text())
        family = Family(stowage, "default")
        owner, other = family.add("Secret", "owner"), family.add("ConfigMap", "other")
        only, shared = family.add("ConfigMap", "only", owner), family.add("ConfigMap", "shared", owner, other)
        family.settle()
        family.delete(owner, policy)
        etcdctl(etcd_url, "del", damaged)
        family.await_gone(owner, only)
        eventually(lambda: [it["name"] for it in family.metadata(shared)["ownerReferences"]] == ["other"])


def refusal(tmp_path, *flags):
    command = [server(), "serve", "--standalone", "--listen=127.0.0.1:0", "--data-dir", tmp_path, *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    return done.stderr


def test_it_is_refused_beside_a_kube_apiserver(tmp_path):
    program("kube-apiserver", "STOWAGE_TEST_KUBE_APISERVER")
    assert "without a kube-apiserver" in refusal(tmp_path, "--etcd-listen=127.0.0.1:0")
    assert "cannot be used with" in refusal(tmp_path, "--share-with-kube-apiserver")
    with cluster.cluster() as kube:
        assert "one uses the default cluster" in refusal(tmp_path, "--etcd-servers", kube.etcd_url)

"""The manifests in scripts/kubernetes, against the schemas and in namespaces, and the termination log."""

import re
import signal

import pytest

from support.docs import examples
from support.jobs import ROOT, until
from support.kubernetes import Kubernetes, Pod, Workload

yaml = pytest.importorskip("yaml", reason="needs kubernetes-validate: run scripts/test")
schemas = pytest.importorskip("kubernetes_validate", reason="needs kubernetes-validate: run scripts/test")

MANIFESTS = {"indexed-job.yaml": Workload.from_job, "kubeflow-trainer.yaml": Workload.from_train_job}

# Shows itself to the test, and then obeys a file. A shell, since eight Pythons would only cost time.
WORKER = """#!/bin/sh
    trap 'echo saved $RANK; exit' TERM
    echo "rank $RANK of $WORLD_SIZE attempt $DDP_ATTEMPT secret ${DDP_SECRET-hidden}"
    until [ -e order ]; do sleep 0.1; done; . ./order"""


def load(name):
    return list(yaml.safe_load_all((ROOT / "scripts/kubernetes" / name).read_text()))


@pytest.fixture(params=MANIFESTS)
def workload(request):
    return MANIFESTS[request.param](*load(request.param))


@pytest.fixture
def kubernetes(root, lab, workload, script):
    script(f"import os; os.execv('/bin/sh', ['sh', {str(script(WORKER, 'worker.sh'))!r}])", "train.py")
    (secret,) = re.findall(r"create secret generic (\w+) --from-literal=(\w+)=", "".join(examples("kubernetes.md")))
    return Kubernetes(lab, workload, {secret[0]: {secret[1]: "a test's secret"}})


def await_ranks(pods, attempt=0):
    for pod in pods:
        ranks = pod.job.expect(rf"^rank (\d+) of {2 * len(pods)} attempt {attempt} secret hidden", 2)
        assert sorted(map(int, ranks)) == [2 * pod.index, 2 * pod.index + 1]


def order(kubernetes, text):
    (kubernetes.lab.folder / "draft").write_text(text)
    (kubernetes.lab.folder / "draft").rename(kubernetes.lab.folder / "order")


@pytest.mark.parametrize("version", ["1.31", "1.37"])
def test_the_manifests_fit_the_schemas(version):
    trainers_job = Workload.from_train_job(*load("kubeflow-trainer.yaml")).job
    for resource in [*load("indexed-job.yaml"), trainers_job]:
        assert schemas.validate(resource, version, strict=True) == version


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("readinessProbe", "readynessProbe"), ('value: "4"', "value: 4"), ("NotReadyAddresses", "NotreadyAddresses")],
)
def test_a_wrong_manifest_does_not(right, wrong):
    text = (ROOT / "scripts/kubernetes/indexed-job.yaml").read_text()
    with pytest.raises(schemas.ValidationError):
        for resource in yaml.safe_load_all(text.replace(right, wrong)):
            schemas.validate(resource, "1.37", strict=True)


def test_the_grace_period_outlasts_the_shutdown(workload):
    variables = {each["name"]: each.get("value") for each in workload.container["env"]}
    assert workload.pod["terminationGracePeriodSeconds"] >= int(variables["PET_SHUTDOWN_TIMEOUT"]) + 15


def test_the_manual_applies_these_files():
    assert re.findall(r"apply -f scripts/kubernetes/(\S+)", "".join(examples("kubernetes.md"))) == list(MANIFESTS)


def test_pods_wait_for_dns_become_ready_and_report_a_failure(kubernetes):
    pods = kubernetes.start()
    pods[-1].job.expect(r"waiting for the coordinator.*is unresolved")
    assert [pods[-1].probe(kind) for kind in ("startup", "liveness", "readiness")] == [200, 200, 503]
    kubernetes.publish(pods)
    await_ranks(pods)
    assert [pod.probe("readiness") for pod in pods] == [200] * len(pods)

    long_lines = "for i in $(seq 11); do printf '%0400d\\n' $i; done; printf 'ValueError: a bad batch %0400d\\n' 0"
    order(kubernetes, f"if [ $RANK = 5 ]; then ({long_lines}) >&2; exit 7; fi; while :; do sleep 0.1; done")
    for pod in pods:
        assert len(pod.job.finish(7).err.rpartition("ddplaunch: ")[2]) > 4096
        message = pod.termination_log.read_text()
        assert len(message) <= 4096
        assert message.startswith(f"job failed after 3 restarts: rank 5 ({pods[2].name}, pid ")
        assert "ValueError: a bad batch" in message and "Others: " in message


def test_a_deleted_pod_is_replaced_and_a_deleted_job_saves(kubernetes):
    pods = kubernetes.start()
    kubernetes.publish(pods)
    await_ranks(pods)
    pods[1].signal(signal.SIGTERM)
    pods[1].job.finish(143).expect("^saved", 2)
    until(lambda: pods[2].probe("readiness") == 503, "the others to wait")
    assert pods[2].probe("liveness") == 200
    pods[1] = Pod(kubernetes, 1)
    await_ranks(pods, attempt=1)

    pods[0].signal(signal.SIGTERM)
    for pod in pods:
        pod.job.finish(143).expect("^saved", 2 if pod is pods[1] else 4)
        assert pod.termination_log.read_text().startswith("stopped by SIGTERM")


@pytest.mark.parametrize("victim", [0, 2])
def test_a_pod_that_runs_out_of_memory_is_replaced(kubernetes, workload, victim):
    """With cgroup v2, the kernel kills all of the container's processes, and its status is 137."""
    (fatal,) = (rule for rule in workload.job["spec"]["podFailurePolicy"]["rules"] if rule["action"] == "FailJob")
    assert fatal["onExitCodes"]["operator"] == "NotIn" and 137 in fatal["onExitCodes"]["values"]
    pods = kubernetes.start()
    kubernetes.publish(pods)
    await_ranks(pods)
    pods[victim].signal(signal.SIGKILL)
    pods[victim].job.finish(None)
    pods[victim] = Pod(kubernetes, victim)
    kubernetes.publish(pods)
    await_ranks(pods, attempt=1)


def test_the_termination_log_has_whatever_ended_the_launcher(shell, tmp_path):
    log = tmp_path / "message"
    for arguments, status, words in [
        (["missing.py"], 127, "error: the script 'missing.py' does not exist\n"),
        (["--nproc-per-node=gpu", "true"], 2, "error: --nproc-per-node gpu, but"),
        (["true"], 0, "job succeeded"),
    ]:
        shell.run(f"--termination-log={log}", *arguments, status=status)
        assert log.read_text().startswith(words) and log.read_text().count("\n") == 1
    job = shell.run("--termination-log=nowhere/message", "false", status=1)
    assert job.err.index("cannot write the termination log") < job.err.index("job failed")

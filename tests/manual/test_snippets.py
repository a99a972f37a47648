"""Compiles and runs the manual's pieces of code. Its two whole programs run in tests/install and test_tutorial.py."""

import json

from support.docs import PAGES, snippets, write_library_example
from support.jobs import BUILD

# Declares what the pieces take for granted, and prints what they should have changed.
AROUND_THE_CPP = """
#include <ddp/data_parallel.hpp>
#include <ddp/store.hpp>
#include <iostream>

int main() {
  auto world = ddp::init();
  std::vector<float> weights(4, 10 + world.rank()), biases(2);
  std::vector<float> gradient_0(3, world.rank()), gradient_1(4), gradient_2(6);
  std::vector<float> weights_1(4), weights_2(6), moments(2);
  const ddp::Stream stream = nullptr;
  const auto backward = [](int) {};
  const int samples = 10, seed = 1, epoch = 0, step = 7, batch_size = 4;
  const double loss = 0.5, batch_loss = 0.5;
  ddp::Store(std::getenv("MASTER_ADDR"), std::stoi(std::getenv("MASTER_PORT"))).set("answer", "hi");
  PIECES
  std::cout << "\\nweight " << weights[0] << " gradient " << gradient_0[0] << '\\n';
}
"""
AROUND_THE_PYTHON = """
import json, os, types
step, loss = 7, types.SimpleNamespace(item=lambda: 0.5)
"""


def pieces(language):
    pages = (page for page in PAGES if page != "tutorial.md")
    return [code for page in pages for code in snippets(page, language) if "int main" not in code]


def run_and_check_the_report(shell, program):
    job = shell.run("--nproc-per-node=2", "--log-dir=logs", program)
    (metrics,) = shell.folder.glob("logs/*/metrics.jsonl")
    rows = [json.loads(line) for line in metrics.read_text().splitlines()]
    assert {(row["step"], row["metrics"]["loss"]["mean"]) for row in rows} == {(7, 0.5)}
    return job


def test_the_cpp(shell, tmp_path):
    scoped = "".join(f"{{\n{code}}}\n" for code in pieces("cpp"))
    write_library_example(tmp_path, AROUND_THE_CPP.replace("PIECES", scoped))
    for arguments in (["--install", BUILD, "--prefix=ddp"], ["-Bbuild", f"-DCMAKE_PREFIX_PATH={tmp_path}/ddp"]):
        shell.spawn("cmake", *arguments).finish()
    shell.spawn("cmake", "--build", "build").finish()
    assert run_and_check_the_report(shell, "build/example").out.count("weight 10 gradient 0.5\n") == 2
    assert (tmp_path / "run/model.ckpt").exists()


def test_the_python(shell, script):
    run_and_check_the_report(shell, script(AROUND_THE_PYTHON + "".join(pieces("python"))))

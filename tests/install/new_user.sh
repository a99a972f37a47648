#!/usr/bin/env bash
# What `scripts/portability no-root` runs as an ordinary user, whose home holds only a clone.
set -euo pipefail
clone=$HOME/ddplaunch
cd "$clone"
# PyTorch looks names up.
without_network=(unshare --map-root-user --net --uts sh -ec 'ip link set lo up; hostname localhost; exec "$@"' -)

step() { echo "=== after $SECONDS s: $*"; }

# expect COUNT PATTERN COMMAND...: it must succeed, and print that many such lines.
expect() {
  "${@:3}" 2>&1 | tee "$HOME/output"
  [[ $(grep -c "$2" "$HOME/output") == "$1" ]] || { echo "expected $1 times: $2" && exit 1; }
}

# install_and_train NAME WHAT: into a new environment that sees the tests' PyTorch.
install_and_train() (
  cd "$HOME"
  .cache/ddplaunch/pytorch-newest/bin/python -m venv --system-site-packages "$1"
  "$1/bin/pip" install "$2"
  # Nothing of the toolchain may be needed at run time.
  mv .cache/ddplaunch/toolchain-* hidden-toolchain
  expect 1 '^ddplaunch [0-9]' "$1/bin/ddplaunch" --version
  expect 2 "^$HOME/$1 3$" "${without_network[@]}" "$1/bin/ddplaunch" --nproc-per-node 2 train.py
  mv hidden-toolchain ".cache/ddplaunch/toolchain-$(uname -m)"
)

cat >"$HOME/train.py" <<'END'
import sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
print(f"{sys.prefix} {total.item()}\n", end="")
dist.destroy_process_group()
END

step "this system has nothing to build with"
if ((EUID == 0)) || type -P c++ cmake make micromamba mamba conda || python3 -c 'import ensurepip' 2>/dev/null; then
  exit 1
fi

step "a demo that is ended during its download"
mkfifo "$HOME/progress"
setsid scripts/demo &>"$HOME/progress" &
demo=$!
exec 3<"$HOME/progress"
sed '/^Transaction starting/q' <&3
kill -KILL -- "-$demo"
if wait "$demo"; then exit 1; fi

step "the demo"
expect 1 'test accuracy: 97' scripts/demo
step "its train over TCP, and an install after it"
scripts/toolchain cmake --install build --prefix ~/.local >/dev/null
DDP_HOST_BACKEND=gloo expect 1 'test accuracy: 97' ~/.local/bin/ddplaunch --nproc-per-node 2 build/bin/train
step "the tests"
tests_status=0
scripts/test || tests_status=$?
step "pip install of the wheel"
wheel=$(scripts/wheel)
install_and_train from-wheel "$clone/$wheel"
step "pip install of a git URL"
install_and_train from-git "git+file://$clone"
step "done; the tests exited with $tests_status"
exit "$tests_status"

"""Jobs on hosts in network namespaces, whose workers say where they stand."""

WORKER = """echo "attempt $DDP_ATTEMPT restarts $TORCHELASTIC_RESTART_COUNT rank $RANK of $WORLD_SIZE pid $$"
    until [ -e end ]; do
        sleep 0.05
        [ -z "$group" ] && continue
        read last < group.lock; [ "$last" = "$group" ] || echo "$group ran after $last" >> overlaps
    done"""

# Goes before a worker's command. All of an attempt's processes share a lock, and its first must find that free,
# or else the earlier workers paused.
EXCLUSIVE = """exec 8>>guard.lock 9>>live.lock; flock 8
    group="$DDP_ATTEMPT $MASTER_PORT"; last=$(cat group.lock 2>/dev/null || echo -1)
    if [ "$last" != "$group" ]; then
        all_paused() {
            states=$(while read pid born; do
                [ -e /proc/$pid ] && [ "$(cut -d' ' -f22 /proc/$pid/stat)" = $born ] || continue  # Ids are used again.
                # As in is_stopped: a shell that waits in vfork has its SIGSTOP, bit 18, still pending.
                grep -q '^ShdPnd:.*[4-7c-f]....$' /proc/$pid/status && echo T || cut -d' ' -f3 /proc/$pid/stat
            done < pids.lock 2>/dev/null)
            [ "$(echo "$states" | grep -v Z | sort -u)" = T ]
        }
        { flock -n 9 || all_paused; } && [ ${last% *} -lt $DDP_ATTEMPT ] ||
            echo "attempt $group met attempt $last, in states" $states >> overlaps
        echo "$group" > group.new; mv group.new group.lock
    fi
    echo $$ $(cut -d' ' -f22 /proc/$$/stat) >> pids.lock; flock -s 9; exec 8>&-
"""

QUICK = "keep_alive_interval=1,keep_alive_max_attempt=6"
# With this, anything that a test sees happen did not wait for a lease.
PATIENT = "keep_alive_interval=1000"


class Cluster:
    def __init__(self, lab):
        self.folder = lab.folder
        self.hosts = dict(zip("abcde", lab.add_hosts(*"abcde")))

    def start(self, name, nnodes, *flags, conf="", worker=WORKER, **options):
        conf = f"--rdzv-conf=last_call_timeout=0,{conf}"
        line = [f"--nnodes={nnodes}", "--rdzv-endpoint=a", conf, *flags, "sh", "-c", EXCLUSIVE + worker]
        return self.hosts[name].start(*line, **options)

    def start_all(self, names, nnodes, *flags, conf="", **options):
        """Returns once their first attempt runs on all of them."""
        jobs = [self.start(name, nnodes, *flags, conf=f"last_call_timeout=1000,{conf}", **options) for name in names]
        for rank, job in enumerate(jobs):
            job.worker = int(job.expect(rf"attempt 0 restarts 0 rank {rank} of {len(jobs)} pid (\d+)")[0])
        return jobs

    def finish(self, *jobs):
        (self.folder / "end").touch()
        for job in jobs:
            job.finish()
        assert_no_overlap(self.folder)


def assert_no_overlap(folder):
    assert not (folder / "overlaps").exists(), (folder / "overlaps").read_text()

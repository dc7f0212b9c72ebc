"""Two real ranks get each record once between them, or an error that says how to."""

import json
import os
import re
import subprocess
import sys

REFUSED = {
    "a_seed_for_each": "seed=4[23] but rank . has seed=4[23].*same seed=",
    "a_seed_for_each_and_ranks_given": "same seed=",
    "a_seed_for_each_sampler": "same seed=",
    "a_seed_for_each_distributed_sampler": "same seed=",
    "a_seed_for_each_after_a_loader_of_rank_0": "same seed=",
    "a_seed_for_each_before_the_group": "same seed=",
    "a_seed_for_each_in_a_restart": "same seed=",
    "an_order_for_each": "another order.*sampler.*world_size=1",
    "a_generator_for_each": "another order.*one seed for all",
    "a_batch_size_for_each": "same batch_size=",
    "rank_0_peeks": "epoch=.*set_epoch",
    "an_epoch_for_each_while_gradients_accumulate": "epoch=.*set_epoch",
    "only_rank_0_loads_the_state": "position=.*load_state_dict",
    "files_for_each": "other files.*world_size=1",
    "a_split_for_each": "another subset.*seed any split",
    "rank_0_evaluates": "world_size=1",
    "ranks_given_but_not_workers": "2 workers.*world_size=",
}


def test_ranks_read_each_record_once_or_raise(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "tests.loading.group_programs"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    one, other = json.loads(done.stdout)
    assert {name for name in one if not name.startswith("right_")} == set(REFUSED)
    for name in one:
        errors = one[name].get("errors", []) + other[name].get("errors", [])
        if name in REFUSED:
            assert errors and all(re.search(REFUSED[name], e) for e in errors), (name, errors)
        else:
            assert not errors, (name, errors)
            assert sorted(one[name]["records"] + other[name]["records"]) == list(range(40)), name

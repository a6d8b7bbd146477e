import os
import tempfile

from ebbtide.kinds.spark.scratch import scratch_directory


def test_what_a_killed_worker_left_is_removed_and_what_is_in_use_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (left := tmp_path / "ebbtide-spark-worker-left" / "data").mkdir(parents=True)
    with scratch_directory() as busy:
        for directory in (busy, left.parent):
            os.utime(directory, (0, 0))
        with scratch_directory() as new:
            assert set(tmp_path.iterdir()) == {busy, new}
    assert list(tmp_path.iterdir()) == []

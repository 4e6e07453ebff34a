import os

from counterfoil.worker.queue import claim_loop


def test_a_new_claims_folder_outlives_another_workers_sweep_until_it_is_unlocked(tmp_path, monkeypatch):
    claims, lock = tmp_path / "claims", claim_loop._lock

    def lock_after_a_sweep(folder):
        monkeypatch.setattr(claim_loop, "_lock", lock)
        claim_loop._remove_unused(claims)
        return lock(folder)

    monkeypatch.setattr(claim_loop, "_lock", lock_after_a_sweep)
    descriptor = claim_loop._make_locked(claims / "first")
    claim_loop._remove_unused(claims)
    assert list(claims.iterdir()) == [claims / "first"]
    os.close(descriptor)
    claim_loop._remove_unused(claims)
    assert list(tmp_path.rglob("*")) == [claims]

import errno
import fcntl
import os

from gpumatrix.model.messages import Claim
from gpumatrix.node.agent.leases import Lease, Rank


def leases(folder, *ranks):
    return [Lease(folder, "node:0", Rank(*rank)) for rank in ranks]


def test_the_best_ticket_gets_the_device(tmp_path):
    holder, later, urgent = leases(tmp_path, (0, 1), (0, 2), (-5, 3))
    assert holder.try_to_take()
    assert holder.claim() is Claim.NONE
    assert not later.try_to_take()
    assert holder.claim() is Claim.LATER
    assert not urgent.try_to_take()
    assert holder.claim() is Claim.HIGHER
    holder.release()
    assert [holder.try_to_take(), later.try_to_take(), urgent.try_to_take()] == [False, False, True]
    urgent.release()
    assert [later.try_to_take(), holder.try_to_take()] == [False, True]


def test_a_lease_lasts_while_any_process_has_it(tmp_path):
    first, second = leases(tmp_path, (0, 1), (0, 2))
    first.try_to_take()
    keeper = os.dup(first.fd)
    first.release()
    assert not second.try_to_take()
    os.close(keeper)
    assert second.try_to_take()


def test_a_dead_runs_ticket_holds_nobody_up(tmp_path):
    (lease,) = leases(tmp_path, (0, 2))
    (tmp_path / "node-0.-9.1.abc.wait").touch()
    assert lease.try_to_take()
    assert not list(tmp_path.glob("*.wait"))


def test_leases_work_where_an_exclusive_lock_needs_a_writer_as_on_nfs(tmp_path, monkeypatch):
    flock = fcntl.flock

    def as_on_nfs(file, operation):
        access = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE
        if access == (os.O_RDONLY if operation & fcntl.LOCK_EX else os.O_WRONLY):
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    holder, later = leases(tmp_path, (0, 1), (0, 2))
    assert (holder.try_to_take(), later.try_to_take()) == (True, False)
    assert holder.claim() is Claim.LATER
    holder.release()
    assert later.try_to_take()
    assert (tmp_path / "node-0.lock").stat().st_mode & 0o666 == 0o666  # for other users' runs

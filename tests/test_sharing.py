"""How a job shares its work with helpers, and how datasets share the workers."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from sqlalchemy import select, update

from swanpath.domain.errors import Conflict
from swanpath.jobs import leases, queue, running
from swanpath.jobs.execution import execute
from swanpath.jobs.registry import TASKS, Priority, Task
from swanpath.jobs.running import RunningJob
from swanpath.storage import datasets
from swanpath.storage.tables import JobRow, ShareRow
from tests.support.api import count_rows, run_instead

EXPIRED = -1


class Jobs:
    """Queues and claims jobs that do nothing. Their kinds are named for their priorities."""

    def __init__(self, service):
        self.service, self.database = service, service.database

    def add(self, kind, dataset="a", count=1):
        with self.database.write() as session:
            dataset_pk = datasets.create_and_lock(session, dataset).pk
            return [TASKS[kind].enqueue(session, dataset_pk).pk for _ in range(count)]

    def next(self):
        return queue.waiting(self.database, 1)[0]

    def start(self, lease=60):
        claim = queue.claim(self.database, self.next(), lease)
        return RunningJob(self.database, self.service.settings, claim)

    def in_order(self):
        """Runs all with one worker, and returns their keys."""
        order = []
        while queue.waiting(self.database, 1):
            with (job := self.start()).finish():
                order.append(job.claim.pk)
        return order

    def left(self):
        return [count_rows(self.service, table) for table in (JobRow, ShareRow)]


@pytest.fixture
def jobs(service, monkeypatch):
    for priority in Priority:
        monkeypatch.setitem(TASKS, priority.name, Task(priority.name, lambda job: None, priority))
    return Jobs(service)


@pytest.fixture
def parent(jobs):
    jobs.add("IMPORT")
    return jobs.start()


def helped(parent, count):
    return parent.helped_by(TASKS["IMPORT"], count, colour="red")


def test_a_job_that_no_one_helps_does_it_all(jobs, parent):
    with helped(parent, 5) as numbers:
        assert jobs.left() == [5, 5]
        assert list(numbers) == [0, 1, 2, 3, 4]
    assert jobs.left() == [1, 0]
    with helped(parent, 2) as numbers:
        assert (list(numbers), jobs.left()) == ([0, 1], [1, 0])


def test_each_number_is_handed_out_once(jobs, parent):
    with helped(parent, 60) as numbers, ThreadPoolExecutor(4) as pool:
        helpers = [jobs.start() for _ in range(3)]
        assert helpers[0].claim.arguments == {"colour": "red"}
        taken = pool.map(list, [numbers, *(one.shares() for one in helpers)])
        assert sorted(number for some in taken for number in some) == list(range(60))
    assert jobs.left() == [1, 0]


def test_the_parent_waits_for_a_number_that_a_live_helper_holds(jobs, parent, monkeypatch):
    waits = Event()
    monkeypatch.setattr(running, "_LONGEST_BEAT_SECONDS", 0)
    monkeypatch.setattr(queue, "take_back_expired", lambda _: waits.set())
    with helped(parent, 3) as numbers, ThreadPoolExecutor(1) as pool:
        shares = jobs.start().shares()
        assert next(shares) == 0
        own = pool.submit(list, numbers)
        assert waits.wait(60)
        assert not own.done()
        assert (list(shares), own.result()) == ([], [1, 2])


@pytest.mark.parametrize("error", [Conflict("no"), ZeroDivisionError()])
def test_the_parent_does_a_number_that_a_helper_failed_on(jobs, parent, error, monkeypatch):
    def fail_on_the_second(job):
        for number in job.shares():
            if number == 1:
                raise error

    run_instead(monkeypatch, "IMPORT", fail_on_the_second)
    with helped(parent, 4) as numbers:
        execute(jobs.database, jobs.service.settings, jobs.next())
        assert list(numbers) == [2, 3, 1]


def test_the_parent_notices_a_dead_helper_without_a_server(jobs, parent, monkeypatch):
    monkeypatch.setattr(running, "_LONGEST_BEAT_SECONDS", 0)
    with helped(parent, 3) as numbers:
        next(jobs.start(EXPIRED).shares())
        assert list(numbers) == [1, 2, 0]


def test_a_helper_of_an_earlier_attempt_can_neither_store_nor_take(jobs, parent):
    with helped(parent, 3) as numbers:
        shares = (stale := jobs.start()).shares()
        next(shares)
        queue.release(jobs.database, parent.claim)
        assert jobs.left() == [1, 0]
        with pytest.raises(leases.LeaseLost):
            next(numbers)
    with helped(jobs.start(), 3) as numbers:
        with pytest.raises(leases.LeaseLost), stale.write():
            pass
        assert (list(shares), list(numbers)) == ([], [0, 1, 2])


def test_helpers_end_with_their_parent(jobs, parent):
    with helped(parent, 3):
        jobs.start()
        queue.fail(jobs.database, parent.claim, Conflict("no"))
        assert jobs.left() == [0, 0]


def test_helpers_make_no_report_give_way_and_get_no_process_of_their_own(jobs, parent):
    with helped(parent, 3):
        assert not queue.others_wait(jobs.database, Priority.IMPORT)
        assert not queue.waiting(jobs.database, 1, for_seconds=EXPIRED)


def test_a_helper_gives_its_worker_to_another_dataset(jobs, parent, monkeypatch):
    monkeypatch.setattr(running, "HELPER_TURN_SECONDS", 0)
    with helped(parent, 5) as numbers:
        shares = jobs.start().shares()
        assert [next(shares), next(shares)] == [0, 1]
        (other,) = jobs.add("IMPORT", "b")
        assert (list(shares), jobs.next()) == ([], other)
        assert list(numbers) == [2, 3, 4]


def test_datasets_take_turns(jobs):
    a, b, c = (
        jobs.add("REPORT", name, count) for name, count in zip("abc", (3, 3, 1), strict=True)
    )
    assert jobs.in_order() == [a[0], b[0], c[0], a[1], b[1], a[2], b[2]]


def test_an_import_does_not_wait_for_another_datasets_backlog_of_reports(jobs):
    reports, (small,) = jobs.add("report", "a", 3), jobs.add("IMPORT", "b")
    assert jobs.in_order() == [reports[0], small, *reports[1:]]


def test_a_free_worker_goes_to_the_dataset_that_has_the_fewest(jobs):
    jobs.add("TRAINING", "a", 3)
    jobs.start()
    (late,) = jobs.add("TRAINING", "b")
    assert jobs.next() == late


def test_a_job_that_has_waited_long_goes_before_more_urgent_ones(jobs):
    (training,), (report,) = jobs.add("TRAINING", "a"), jobs.add("REPORT", "b")
    assert jobs.next() == report
    with jobs.database.write() as session:
        earlier = session.scalar(select(JobRow.created_at).filter_by(pk=report))
        earlier -= 2 * queue.AGEING_SECONDS + 1
        session.execute(update(JobRow).filter_by(pk=training).values(created_at=earlier))
    assert jobs.next() == training

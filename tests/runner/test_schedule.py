from study.plan.plan import bind
from study.results.store.index import Index
from study.runner.describe import describe
from study.runner.schedule import Schedule
from study.runner.tasks import Done
from tests.plan.studies import LINE, edited


def test_a_task_of_quick_fits_stays_well_within_the_timeout():
    schedule = Schedule(describe(bind(edited(LINE, timeout=0.4)), [100_000]), [range(100_000)], Index())
    schedule.progress.began -= 3600
    seconds = []
    while schedule:
        task = schedule.take(1)
        seconds.append(0.001 * task.fits)
        schedule.finished(task, Done([], seconds[-1]))
    assert schedule.progress.done == 100_000
    assert 0.05 < max(seconds) < 0.2

import cloudpickle
from joblib.parallel import ThreadingBackend


class Recording(ThreadingBackend):
    """Notes the bytes of each task that it is given, and the number of jobs."""

    def __init__(self):
        super().__init__()
        self.sizes = []
        self.jobs = set()

    def submit(self, func, callback=None):
        self.sizes.append(len(cloudpickle.dumps(func.items)))
        self.jobs.add(self.parallel.n_jobs)
        return super().submit(func, callback)

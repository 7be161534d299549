"""The guards between a queue and the runner, which decide what becomes of each attempt.

They are plain calls and not Dramatiq middleware, whose errors Dramatiq would swallow
before it acknowledged the job. They write nothing: they give an outcome, and the job
stays held until that is safely stored. A host's own middleware run inside them.
"""

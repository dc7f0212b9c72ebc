"""Objects in stores, named by URL.

obstore hangs or crashes after a fork, so no process that reads data ever imports it. Each starts a
helper process (`helper.py`), which runs `serving/`: it lists, and fetches chunks into the cache.
The core reads them there, and says which it lacks (`objects.py`).
"""

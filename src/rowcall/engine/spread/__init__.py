"""A run on several processes or machines, through Dask.

The *client* is the process that was started. It cuts each call step into chunks, and Dask gives those to
*workers*, which run the same engine on them. Rows and answers go through the run's state folder, which all share.
The pace and the logins stay with the client: a worker asks it before each call.
"""

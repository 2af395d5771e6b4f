import rowcall
from tests.support import write


def table(flow, api, **params):
    """The rows of a flow's text, in which API stands for the server's address."""
    return rowcall.run(flow_file(flow, api), params).table


def flow_file(flow, api):
    return write("flow.yaml", flow.replace("API", api.url))

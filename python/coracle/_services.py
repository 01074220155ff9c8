"""What answers the API server's calls to a Service."""

from coracle._command import Commands


class Services(Commands):
    """The methods that stand in for a Service's pods.

    A Service is named "NAMESPACE/NAME", or "NAMESPACE/NAME:PORT" for one of its ports. It need not exist yet.
    """

    def map_service(self, service: str, address: str) -> None:
        """Sends the calls to a Service, such as those to its webhooks, to a loopback address: "127.0.0.1:9443"."""
        self._run("service", "map", "--", service, address)

    def admit_all(self, service: str) -> None:
        """Makes the admission webhooks of a Service allow every request unchanged, without being called."""
        self._run("service", "admit", "--", service)

    def reset_service(self, service: str) -> None:
        """Undoes `map_service` or `admit_all`. It raises if neither is in force."""
        self._run("service", "reset", "--", service)

"""The health endpoints, and the other paths that are no resource."""


def health_checks(k):
    for probe in ("healthz", "livez", "readyz"):
        for query in ("", "?verbose", "?verbose=false&exclude=etcd&exclude=b&exclude=a", "?exclude=none"):
            k.get(f"/{probe}{query}")
        for check in ("ping", "log", "etcd", "etcd-readiness", "informer-sync", "shutdown", "none", "poststarthook"):
            k.get(f"/{probe}/{check}")
        k.get(f"/{probe}/poststarthook/rbac/bootstrap-roles?verbose")
        k.get(f"/{probe}/ping", token="")
        k.get(f"/{probe}", "text/html")
        k.post(f"/{probe}", None)


def paths_that_the_root_lists(k):
    wanted = ("/.well-known", "/apis/apps", "/livez", "/metrics", "/open", "/version")
    k.get("/", pick=lambda root: [path for path in root["paths"] if path.startswith(wanted) and "slis" not in path])
    k.get("/version", pick=lambda seen: {name: seen[name] for name in seen if "ajor" in name or "inor" in name})

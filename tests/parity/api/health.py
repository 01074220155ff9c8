"""The health endpoints, and the other paths that are not resources."""


def health_checks(case):
    for probe in ("healthz", "livez", "readyz"):
        for query in ("", "?verbose", "?verbose=false&exclude=etcd&exclude=b&exclude=a", "?exclude=none"):
            case.get(f"/{probe}{query}")
        for check in ("ping", "log", "etcd", "etcd-readiness", "informer-sync", "shutdown", "none", "poststarthook"):
            case.get(f"/{probe}/{check}")
        case.get(f"/{probe}/poststarthook/rbac/bootstrap-roles?verbose")
        case.get(f"/{probe}/ping", token="")
        case.get(f"/{probe}", "text/html")
        case.post(f"/{probe}", None)


def paths_that_the_root_lists(case):
    wanted = ("/.well-known", "/apis/apps", "/livez", "/metrics", "/open", "/version")
    case.get("/", pick=lambda root: [path for path in root["paths"] if path.startswith(wanted) and "slis" not in path])
    case.get("/version", pick=lambda seen: {name: seen[name] for name in seen if "ajor" in name or "inor" in name})

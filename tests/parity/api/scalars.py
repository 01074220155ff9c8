"""Times and quantities in built-in kinds: which text is accepted, and what is stored for it."""

from harness import meta, pod


def micro_times(case):
    for index, text in enumerate(
        [
            "2024-01-01T00:00:00Z",
            "2024-01-01T00:00:00.123Z",
            "2024-01-01T0:00:00,123456+02:00",
            "2024-01-01T00:00:00.123456789Z",
            "9999-12-31T23:59:59.999999Z",
        ]
    ):
        with case.unrecorded():
            answer = case.post(
                case.path("leases", "coordination.k8s.io/v1"), meta(f"l{index}") | {"spec": {"renewTime": text}}
            )
        # The times are recorded with slashes, so that the harness does not mask them.
        case.record(text.replace("-", "/"), str(answer["spec"]).replace("-", "/") if case.code == 201 else case.code)


def stored_quantities(case):
    texts = ["+1", "01", "1.500", "1.000", "1.", ".5", "1.2345", "100u", "1e-3", "1e4", "12Mi", "16Mi", "0.5Ki", "k"]
    texts += ["1.953125Ki", "9Ei", "1000E", "1e31", "123456789012345678901234567890123", " 1 ", "Ei", "1K", 1.234, 1e21]
    for index, text in enumerate(texts):
        new = pod(f"p{index}", requests={"memory": text}, volumes=[{"name": "v", "emptyDir": {"sizeLimit": text}}])
        with case.unrecorded():
            made = case.post(case.path("pods"), new).get("spec")
        case.record(repr(text), [made["containers"][0]["resources"], made["volumes"][0]] if made else case.code)

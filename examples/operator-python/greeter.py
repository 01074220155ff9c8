"""An ordinary kopf operator: it writes each Greeting's text into its status, and says goodbye before one is deleted."""

from typing import Any

import kopf

GREETINGS = "greetings.examples.coracle.dev"


@kopf.on.create(GREETINGS)
@kopf.on.update(GREETINGS, field="spec")
def greet(spec: kopf.Spec, patch: kopf.Patch, **_: Any) -> None:
    patch.status["text"] = f"{spec['salutation']}, {spec['name']}!"


@kopf.on.delete(GREETINGS)
def say_goodbye(body: kopf.Body, **_: Any) -> None:
    kopf.info(body, reason="Goodbye", message=f"Goodbye, {body.spec['name']}!")

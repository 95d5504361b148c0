import json

import click

from phaselog.model import Timeline


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of the timeline."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Timeline.model_json_schema(
        mode="serialization"
    )
    click.echo(json.dumps(schema, indent=2))

"""One stack of a Pulumi project, driven through the Automation API."""

import contextlib
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pulumi import automation

from ..backends.batch.planning.price import on_demand_price
from ..base.aws import Aws
from ..errors import RankyardError, did_you_mean
from ..outputs import StackOutputs
from .changes import Change, EventRecorder
from .data_guard import refuse_to_lose
from .docker import without_images
from .drift import drift
from .idle_cost import Cost, Planned, idle_cost
from .jobs import deregister_derived, jobs_in, refuse_to_kill, states_at_risk
from .names import refuse_anothers, refuse_renamed
from .project import configured_stacks, find_project, number_warnings, project_name, require_environment
from .state import Kept, State
from .workspace import explaining_errors, letting_pulumi_finish, open_workspace


class Stack:
    """One stack of a Pulumi project, to preview, deploy and destroy. Its methods never prompt.

    Args:
        name: The stack's name, such as dev, or PROJECT/NAME as `--stack` takes it.
        folder: The Pulumi project. Default: the nearest folder with a Pulumi.yaml, from the working directory up,
            and failing that the clone that rankyard is installed from.
        profile: The AWS profile, unless the stack's own file sets aws:profile.
        progress: Called with a line of text for each step and warning.

    Attributes:
        name: The stack's name.
        folder: The project that was found.
        file: The stack's configuration file.

    Raises:
        RankyardError: The name is not valid, there is no project, or the Pulumi CLI is missing.
    """

    def __init__(
        self,
        name: str,
        folder: str | Path | None = None,
        *,
        profile: str | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        if not re.fullmatch(r"(\w[\w.-]*/){0,2}\w[\w.-]*", name, re.ASCII):
            raise RankyardError(f"The stack is {name!r}, but a stack's name is letters, digits and _.-, like dev.")
        self.folder = find_project(folder)
        # Pulumi would take the project for an organization.
        self.name = name.removeprefix(f"{project_name(self.folder)}/") if name.count("/") == 1 else name
        self.file = self.folder / f"Pulumi.{self._short_name}.yaml"
        self._planned: Planned | None = None
        self._profile = profile
        self._progress = progress or (lambda line: None)
        self._workspace = open_workspace(self.folder, profile)

    @property
    def _short_name(self) -> str:
        return self.name.rpartition("/")[2]

    def set_config(self, path: str, value: str) -> None:
        """Set one value in the stack's configuration file, as `pulumi config set --path` does.

        Args:
            path: The key, such as pools.gpu.maxNodes.
            value: The value as text, such as "4".

        Raises:
            RankyardError: The project has no such stack, or Pulumi fails.
        """
        with explaining_errors(self.name, self.folder):
            self._select(create=True).set_config(path, automation.ConfigValue(value), path=True)

    def remove_config(self, path: str) -> None:
        """Remove one value from the stack's configuration file, as `pulumi config rm --path` does.

        Args:
            path: The key, such as pools.gpu.maxNodes. It need not be there.

        Raises:
            RankyardError: The project has no such stack, or Pulumi fails.
        """
        with explaining_errors(self.name, self.folder):
            self._select(create=True).remove_config(path, path=True)

    def preview(self) -> list[Change]:
        """Work out what `up` would do, and change nothing on AWS.

        Returns:
            The changes. There are none when the stack is up to date.

        Raises:
            RankyardError: There is no such stack, its configuration cannot work or would lose data, or Pulumi fails.
        """
        stack = self._select(create=True)
        return self._guarded_preview(stack, self._state(stack))

    def idle_cost(self) -> list[Cost]:
        """Estimate what the stack costs a month with no jobs and no requests, as the latest preview planned it.

        Returns:
            A line for each thing that is billed. Stored data and images are not counted.

        Raises:
            RankyardError: There has been no preview, and one fails.
        """
        if self._planned is None:
            self.preview()
        aws = self._aws()

        def vcpus_of(name: str) -> int:
            (found,) = aws.client("ec2").describe_instance_types(InstanceTypes=[name])["InstanceTypes"]
            return int(found["VCpuInfo"]["DefaultVCpus"])

        return idle_cost(self._planned or [], lambda name: on_demand_price(aws, name), vcpus_of)

    def up(self, *, force: bool = False, confirm: Callable[[list[Change]], object] | None = None) -> StackOutputs:
        """Create or update the stack.

        Args:
            force: Whether to go on even if the update would kill jobs.
            confirm: Called with the changes before any is made. It stops the update by raising.

        Returns:
            The stack's outputs, which `Target(outputs=...)` takes.

        Raises:
            RankyardError: The update would lose data or kill jobs, the configuration cannot work, or Pulumi fails.
        """
        stack = self._select(create=True)
        before = self._state(stack)
        changes = self._guarded_preview(stack, before)
        if not force:
            refuse_to_kill(self._jobs(before, changes), "This change")
        if confirm:
            confirm(changes)
            if not force:  # A job may have started while the user was deciding.
                refuse_to_kill(self._jobs(before, changes), "This change")
        self._run(stack.up)
        self._deregister(before.job_definitions() - self._state(stack).job_definitions())
        return self._outputs(stack)

    def refresh(self) -> list[Change]:
        """Bring Pulumi's state into line with what is on AWS, and change nothing there.

        Returns:
            What had drifted: each resource that was updated or deleted outside Pulumi.

        Raises:
            RankyardError: The stack is not deployed, or Pulumi fails.
        """
        stack = self._select()
        before = self._state(stack)
        self._run(stack.refresh, planning=True)
        return drift(before, self._state(stack))

    def outputs(self) -> StackOutputs:
        """Read the outputs of the last update.

        Returns:
            The stack's outputs, which `Target(outputs=...)` takes.

        Raises:
            RankyardError: The stack is not deployed or has no outputs, or Pulumi fails.
        """
        return self._outputs(self._select())

    def destroy(self, *, force: bool = False, confirm: Callable[[list[Kept]], object] | None = None) -> list[Kept]:
        """Delete the stack's resources. Its runs, images and other data are kept, unless it has deleteData.

        Args:
            force: Whether to go on even if jobs are waiting or running.
            confirm: Called with what would be kept, before anything is deleted. It stops the destroy by raising.

        Returns:
            The data that was kept.

        Raises:
            RankyardError: The stack is not deployed, it has unfinished jobs, a change to deleteData has not been
                deployed, or Pulumi fails.
        """
        stack = self._select()
        state = self._state(stack)
        self._require_delete_data_deployed(state)
        if not force:
            refuse_to_kill(self._jobs(state), "Destroying the stack")
        if confirm:
            confirm(state.data(kept=True))
            if not force:  # A job may have started while the user was deciding.
                refuse_to_kill(self._jobs(state), "Destroying the stack")
        # This comes first, as the names go with the state. A submitter derives them again if the destroy fails.
        self._deregister(state.job_definitions())
        self._forget_images(stack)
        self._run(stack.destroy)
        return state.data(kept=True)

    def _guarded_preview(self, stack: automation.Stack, state: State) -> list[Change]:
        settings = self._own_settings()
        refuse_renamed(state, self._short_name, settings.get("renamedFrom"))
        if not state.published_as():
            refuse_anothers(self._aws(), project_name(self.folder), self._short_name)
        recorder = self._run(stack.preview, planning=True)
        stores = [settings.get(key) or {} for key in ("storage", "registry")]
        stores.append((settings.get("service") or {}).get("queue") or {})
        refuse_to_lose(
            recorder.changes,
            state,
            delete_data=_is_true(settings.get("deleteData")),
            leave_behind=settings.get("leaveBehind") or [],
            in_use=[store["name"] for store in stores if _is_true(store.get("existing"))],
        )
        self._planned = recorder.planned
        return recorder.changes

    def _forget_images(self, stack: automation.Stack) -> None:
        with explaining_errors(self.name, self.folder):
            exported = stack.export_stack()
            if deployment := without_images(exported.deployment or {}):
                stack.import_stack(automation.Deployment(exported.version, deployment))

    def _select(self, *, create: bool = False) -> automation.Stack:
        short_name = self._short_name
        configured = configured_stacks(self.folder)
        with explaining_errors(self.name, self.folder):
            if create:
                for warning in number_warnings(self.file):  # Before Pulumi rewrites the file with its own reading.
                    self._progress(warning)
                options = getattr(self._workspace.project_settings().runtime, "options", None) or {}
                require_environment(self.folder, options.get("virtualenv"), self._progress)
            with contextlib.suppress(automation.StackNotFoundError):
                return automation.Stack.select(self.name, self._workspace)
            if short_name not in configured:
                raise RankyardError(
                    f"{self.folder} has no stack {self.name}. {did_you_mean(short_name, configured)} "
                    f"For a new one, copy a stack's file to Pulumi.{short_name}.yaml."
                )
            if not create:
                raise RankyardError(f"Stack {self.name} is not deployed. Run `rankyard stack up {self.name}`.")
            return automation.Stack.create(self.name, self._workspace)

    def _run(self, operation: Callable[..., Any], *, planning: bool = False) -> EventRecorder:
        recorder = EventRecorder(self._progress, planning=planning)
        with letting_pulumi_finish(self._progress), explaining_errors(self.name, self.folder, recorder.errors):
            operation(on_event=recorder, color="never")
        return recorder

    def _state(self, stack: automation.Stack) -> State:
        with explaining_errors(self.name, self.folder):
            deployment = stack.export_stack().deployment or {}
        return State(deployment.get("resources") or [])

    def _outputs(self, stack: automation.Stack) -> StackOutputs:
        with explaining_errors(self.name, self.folder):
            values = {key: output.value for key, output in stack.outputs().items()}
        if not values:
            raise RankyardError(f"Stack {self.name} has no outputs. Run `rankyard stack up {self.name}`.")
        return StackOutputs.parse(values, f"Stack {self.name}")

    def _setting(self, key: str) -> str | None:
        with explaining_errors(self.name, self.folder):
            found = self._workspace.get_all_config(self.name).get(key)
        return found.value if found else None

    def _own_settings(self) -> dict[str, Any]:
        """The project's keys in the stack's configuration, with maps and lists decoded."""
        with explaining_errors(self.name, self.folder):
            everything = self._workspace.get_all_config(self.name)
        settings: dict[str, Any] = {}
        for key, found in everything.items():
            namespace, _, name = key.partition(":")
            if namespace == project_name(self.folder):
                settings[name] = found.value
                with contextlib.suppress(ValueError):
                    settings[name] = json.loads(found.value) if found.value.startswith(("{", "[")) else found.value
        return settings

    def _aws(self) -> Aws:
        return Aws(self.aws_profile(), self._setting("aws:region"))

    def aws_profile(self) -> str | None:
        """Return the profile that the AWS provider uses: the stack file's if it names one, and else the caller's."""
        return self._setting("aws:profile") or self._profile

    def _jobs(self, state: State, changes: Sequence[Change] | None = None) -> list[str]:
        """The jobs that these changes would kill; without changes, all that are unfinished."""
        queues = state.queues()
        profile = self.aws_profile() if queues else None
        jobs = []
        for queue in queues:
            if changes is None:
                jobs += jobs_in(queue, profile)
            else:
                jobs += jobs_in(queue, profile, states_at_risk(queue, changes, state))
        return jobs

    def _deregister(self, definitions: set[tuple[str, str]]) -> None:
        if not definitions:
            return
        if count := deregister_derived(definitions, self.aws_profile()):
            self._progress(f"deregistered derived job definitions: {count}")

    def _require_delete_data_deployed(self, state: State) -> None:
        """Pulumi destroys by its state and never reads the setting, so the two must agree."""
        wanted = _is_true(self._own_settings().get("deleteData"))
        surprising = state.data(kept=wanted)  # Kept although it should be deleted, or the reverse.
        if wanted:  # Or the stack of a program that does not pass the setting on to these could never be destroyed.
            surprising = [store for store in surprising if store.kind not in ("repository", "queue")]
        if surprising:
            raise RankyardError(
                f"deleteData is {str(wanted).lower()}, but that has not been deployed, so a destroy would "
                f"{'keep' if wanted else 'delete'} the {surprising[0]}. Run `rankyard stack up {self.name}` first."
            )


def _is_true(value: object) -> bool:
    return str(value).lower() == "true"

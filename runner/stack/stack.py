"""One stack of a Pulumi project, driven through the Automation API."""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pulumi import automation

from ..backends.batch.planning.price import on_demand_price
from ..base.aws import Aws
from ..base.stack_files import STACK_NAME, ProjectFiles, decoded
from ..errors import RankyardError, did_you_mean, refuse
from ..outputs import StackOutputs
from .changes import Change, EventRecorder
from .config_file import editing, steps_of, value_at
from .data_guard import refuse_to_lose, require_delete_data_deployed
from .docker import without_images
from .drift import drift
from .idle_cost import Cost, Planned, idle_cost
from .jobs import deregister_derived, jobs_at_risk, refuse_to_kill
from .names import refuse_anothers, refuse_renamed
from .new_stack import write_stack_file
from .project import find_project, require_environment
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
        changed: What the latest `up` changed.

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
        if not re.fullmatch(rf"({STACK_NAME}/){{0,2}}{STACK_NAME}", name, re.ASCII):
            raise RankyardError(f"The stack is {name!r}, but a stack's name is letters, digits and _.-, like dev.")
        self.folder = find_project(folder)
        self._project = ProjectFiles(self.folder)
        # Pulumi would take the project for an organization.
        self.name = name.removeprefix(f"{self._project.name}/") if name.count("/") == 1 else name
        self.file = self._project.file(self._short_name)
        self.changed: list[Change] = []
        self._planned: Planned | None = None
        self._profile = profile
        self._progress = progress or (lambda line: None)
        self._workspace = open_workspace(self.folder, profile)

    @property
    def _short_name(self) -> str:
        return self.name.rpartition("/")[2]

    @classmethod
    def create(
        cls,
        name: str,
        *,
        like: str | None = None,
        settings: Mapping[str, Any] | None = None,
        region: str | None = None,
        folder: str | Path | None = None,
        profile: str | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> "Stack":
        """Write a new stack's file. Nothing is made on AWS until `up`.

        Args:
            name: The new stack's name, such as pr-7.
            like: The stack that it extends. It also gets a copy of that one's other keys, such as aws:region.
            settings: Its own settings, which merge over those of `like` key by key. None removes a key.
            region: Its AWS region. Default: that of `like`, and else as for the aws command.
            folder: As for `Stack`.
            profile: As for `Stack`.
            progress: As for `Stack`.

        Returns:
            The stack.

        Raises:
            RankyardError: A stack has that name already, or `like` does not exist.
        """
        stack = cls(name, folder, profile=profile, progress=progress)
        if stack.name.count("/") == 1:  # As a branch's name may have.
            raise RankyardError(f"A stack's name has no slash. Write it like {name.replace('/', '-')}.")
        for key in write_stack_file(stack._project, stack._short_name, like, settings or {}, region):
            stack._select(create=True)
            with explaining_errors(stack.name, stack.folder):
                stack._workspace.copy_secret(key, str(like), stack.name)
        return stack

    def get_config(self, path: str | None = None) -> Any:
        """Read a setting as the program gets it: from the stack's file, the stack that it extends, or the project.

        Args:
            path: The key, such as pools.gpu.maxNodes or aws:region. Default: all of the project's keys.

        Returns:
            The value: text, a number, a boolean, a list or a dictionary. None if it is not set.

        Raises:
            RankyardError: The project has no such stack, or a file cannot be read.
        """
        self._require_file()
        project, steps = self._project, steps_of(path.removeprefix(f"{self._project.name}:")) if path else []
        if steps and ":" in str(steps[0]):
            return value_at(project.config(self._short_name), steps)
        return value_at(project.settings(self._short_name), steps)

    def set_config(self, path: str, value: Any) -> None:
        """Set one value in the stack's file. Its comments stay.

        Args:
            path: The key, as `pulumi config set --path` takes it, such as pools.gpu.maxNodes.
            value: Text, a number, a boolean, a list or a dictionary. None unsets it, even if it is inherited.

        Raises:
            RankyardError: The project has no such stack, or the path leads through a value that is no map.
        """
        if value is None:
            self.remove_config(path)
            if self.get_config(path) is None:
                return
        self._require_file()
        with editing(self.file, self._project.name) as file:
            file.set(steps_of(path), value)

    def remove_config(self, path: str) -> None:
        """Remove one value from the stack's file. One that the stack inherits then counts again.

        Args:
            path: The key, such as pools.gpu.maxNodes. It need not be there.

        Raises:
            RankyardError: The project has no such stack.
        """
        self._require_file()
        with editing(self.file, self._project.name) as file:
            file.remove(steps_of(path))

    def preview(self) -> list[Change]:
        """Work out what `up` would do, and change nothing on AWS.

        Returns:
            The changes. There are none when the stack is up to date.

        Raises:
            RankyardError: There is no such stack, its configuration cannot work or would lose data, or Pulumi fails.
        """
        stack = self._select(create=True)
        state = self._state(stack)
        changes = self._guarded_preview(stack, state)
        try:
            if jobs := self._jobs(state, changes):
                self._progress("\n  ".join(["`up` would refuse this change, as it would kill these jobs:", *jobs]))
        except RankyardError as error:
            self._progress(str(error))
        return changes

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
        self.changed = self._run(stack.up).changes
        self._deregister(before.job_definitions() - self._state(stack).job_definitions())
        return self._outputs(stack)

    def refresh(self, *, check: bool = False) -> list[Change]:
        """Bring Pulumi's state into line with what is on AWS, and change nothing there.

        Args:
            check: Only look, and leave the state too as it is, so that the next check finds the same.

        Returns:
            What had drifted: each resource that was updated or deleted outside Pulumi.

        Raises:
            RankyardError: The stack is not deployed, or Pulumi fails.
        """
        stack = self._select()
        return drift(self._run(stack.preview_refresh if check else stack.refresh, planning=True).finished)

    def outputs(self) -> StackOutputs:
        """Read the outputs of the last update.

        Returns:
            The stack's outputs, which `Target(outputs=...)` takes.

        Raises:
            RankyardError: The stack is not deployed or has no outputs, or Pulumi fails.
        """
        return self._outputs(self._select())

    def destroy(
        self, *, remove: bool = False, force: bool = False, confirm: Callable[[list[Kept]], object] | None = None
    ) -> list[Kept]:
        """Delete the stack's resources. Its runs, images and other data are kept, unless it has deleteData.

        Args:
            remove: Whether to remove its state and its file too, so that the project no longer has it.
            force: Whether to go on even if jobs are waiting or running.
            confirm: Called with what would be kept, before anything is deleted. It stops the destroy by raising.

        Returns:
            The data that was kept.

        Raises:
            RankyardError: The stack is not deployed, is protected or has unfinished jobs; a change to deleteData has
                not been deployed; another stack uses its network, or extends it and it is to go; or Pulumi fails.
        """
        if remove and (heirs := self._project.heirs(self._short_name)):
            raise RankyardError(f"{', '.join(heirs)} extend(s) {self.name}, so its file must stay. Remove those first.")
        stack = self._select(create=remove)
        state = self._state(stack)
        if state.is_protected():
            raise RankyardError(f"Stack {self.name} is protected. To destroy it, first deploy protect: false.")
        require_delete_data_deployed(state, self.name, delete_data=_is_true(self._own_settings().get("deleteData")))
        self._require_network_unused(state)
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
        if remove:
            with explaining_errors(self.name, self.folder):
                self._workspace.remove_stack(self.name)
            self.file.unlink(missing_ok=True)
        return state.data(kept=True)

    def _guarded_preview(self, stack: automation.Stack, state: State) -> list[Change]:
        settings = self._own_settings()
        refuse_renamed(state, self._short_name, settings.get("renamedFrom"))
        if not state.published_as():
            refuse_anothers(self._aws(), self._project.name, self._short_name)
        recorder = self._run(stack.preview, planning=True)
        stores = [settings.get(key) or {} for key in ("storage", "registry")]
        services = [settings.get("service"), *(settings.get("services") or {}).values()]
        stores += [(service or {}).get("queue") or {} for service in services]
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
        with explaining_errors(self.name, self.folder):
            if create:
                # Before Pulumi rewrites the file with its own reading.
                refuse(list(self._project.problems(self._short_name)))
                options = getattr(self._workspace.project_settings().runtime, "options", None) or {}
                require_environment(self.folder, options.get("virtualenv"), self._progress)
            with contextlib.suppress(automation.StackNotFoundError):
                return automation.Stack.select(self.name, self._workspace)
            self._require_file()
            if not create:
                raise RankyardError(f"Stack {self.name} is not deployed. Run `rankyard stack up {self.name}`.")
            return automation.Stack.create(self.name, self._workspace)

    def _require_file(self) -> None:
        if not self.file.is_file():
            raise RankyardError(
                f"{self.folder} has no stack {self.name}. {did_you_mean(self._short_name, self._project.stacks())} "
                f"For a new one, run `rankyard stack create {self._short_name} --like STACK`."
            )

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
        """As the program gets them, so with those of an ESC environment too, which no file has."""
        with explaining_errors(self.name, self.folder):
            everything = self._workspace.get_all_config(self.name)
        prefix = f"{self._project.name}:"
        given = {
            key.removeprefix(prefix): decoded(each.value) for key, each in everything.items() if key.startswith(prefix)
        }
        return self._project.settings(self._short_name, given)

    def _aws(self) -> Aws:
        return Aws(self.aws_profile(), self._setting("aws:region"))

    def aws_profile(self) -> str | None:
        """Return the profile that the AWS provider uses: the stack file's if it names one, and else the caller's."""
        return self._setting("aws:profile") or self._profile

    def _jobs(self, state: State, changes: Sequence[Change] | None = None) -> list[str]:
        """The jobs that these changes would kill; without changes, all that are unfinished."""
        return jobs_at_risk(state, changes, self.aws_profile()) if state.queues() else []

    def _deregister(self, definitions: set[tuple[str, str]]) -> None:
        if not definitions:
            return
        if count := deregister_derived(definitions, self.aws_profile()):
            self._progress(f"deregistered derived job definitions: {count}")

    def _require_network_unused(self, state: State) -> None:
        """Pulumi would delete the NAT gateway and the routes, and only then find that the subnets are in use."""
        if not (own := state.vpc_ids()):
            return
        with explaining_errors(self.name, self.folder):
            deployed = [each.name.rpartition("/")[2] for each in self._workspace.list_stacks() if each.resource_count]
        if users := [each for each in deployed if value_at(self._project.settings(each), ["network", "vpcId"]) in own]:
            raise RankyardError(f"{', '.join(users)} use(s) the network of {self.name}. Destroy those first.")


def _is_true(value: object) -> bool:
    return str(value).lower() == "true"

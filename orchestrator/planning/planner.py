"""From a stage and a cluster to a plan. It reads no file and asks no one."""

from __future__ import annotations

import dataclasses
import json
import shlex
from collections.abc import Mapping
from typing import Any

from orchestrator import files
from orchestrator.engines import CLIENTS, ENGINES, frontend_of
from orchestrator.engines.api import MPI_VARIABLES, Address, PlacedProgram
from orchestrator.model import codec, identity, loads, placement
from orchestrator.model.cluster import Cluster, Container, Flags
from orchestrator.model.plan import RUNTIME, Build, CasePlan, Input, LoadPlan, Plan, Program, Step, StepKind
from orchestrator.model.stage import Case, Hardware, Limits, Load, Stage
from orchestrator.planning import jobs, locations, nsys, refusals
from orchestrator.planning.host import Host
from orchestrator.planning.steps import StepMaker, container_flags, shell

DEFAULT_STALL = 600
_BROKEN_IMPORT = 42  # the exit status of supervisor/version.py


def plan(stage: Stage, cluster: Cluster, host: Host, *, simulate: bool = False) -> Plan:
    cluster = as_found(cluster, host)
    hardware = dataclasses.replace(stage.hardware, nodes=placement.nodes_allocated(stage))
    planners = [_CasePlanner(stage, case, cluster, simulate) for case in stage.cases]
    cases = tuple(planner.plan(f"case-{number}") for number, planner in enumerate(planners, 1))
    notices = (
        notice for planner, case in zip(planners, cases, strict=True) for notice in planner.notices(case)
    )
    refused = (refusal for planner in planners for refusal in planner.refused)
    profiled, limits = [choice for case in stage.cases for choice in case.nsys], stage.limits
    if profiled:
        nsys.check(stage.name, profiled, cases)
        limits = dataclasses.replace(limits, shutdown=max(limits.shutdown, nsys.SHUTDOWN))
    return dataclasses.replace(
        jobs.job(stage.name, cases, cluster, hardware, limits, simulated=simulate),
        profiled=bool(profiled),
        waived=stage.waived,
        unsupported=tuple(dict.fromkeys((*stage.unsupported, *refused))),
        notices=tuple(dict.fromkeys(notices)),
    )


def as_found(cluster: Cluster, host: Host) -> Cluster:
    """Without enroot on the host, an image cannot be cached ahead of the job."""
    if host.has_enroot:
        return cluster
    container = dataclasses.replace(cluster.container or Container(), cache=False)
    return dataclasses.replace(cluster, container=container)


class _CasePlanner:
    def __init__(self, stage: Stage, case: Case, cluster: Cluster, simulate: bool) -> None:
        self.stage, self.written, self.cluster, self.simulate = stage, case, cluster, simulate
        self.case = locations.resolve(case, cluster)
        self.artifact = locations.artifact(self.case, cluster)
        self.inputs = () if simulate else locations.inputs(case, cluster, self._client_folders())
        self.refused: list[str] = []
        self.load_names = loads.names(codec.encode(case.loads))

    def plan(self, folder: str) -> CasePlan:
        case, maker = self.case, self._maker(())
        seats = placement.place(case, self.stage.hardware.gpus_per_node, self.stage.placement)
        deployment = frontend_of(case).deploy(ENGINES[case.engine], case, seats)
        servers = tuple(
            nsys.wrapped(self._server(maker, server), case.nsys) for server in deployment.programs
        )
        nodes = placement.nodes_allocated(self.stage)
        self.refused += (
            *map(str, deployment.refusals),
            *refusals.of(case, servers, nodes, simulate=self.simulate),
        )
        version = self._version()
        first_role = case.roles[seats[0].role]
        shows_progress = all(step.program.progress for step in servers if step.role in case.roles) or any(
            step.program.progress for step in servers if step.role == "frontend"
        )
        return CasePlan(
            selector=case.selector,
            folder=folder,
            engine=case.engine,
            mode=case.mode,
            setup=self._setup(maker, sorted({node for step in servers for node in step.nodes})),
            version=maker.step(
                "version", "version", "observer", version, seats[0].nodes[:1], env=first_role.env
            )
            if version
            else None,
            servers=servers,
            loads=tuple(self._load(maker, index, deployment.endpoint) for index in range(len(case.loads))),
            stall=self.stage.limits.stall or (DEFAULT_STALL if shows_progress else None),
            inputs=self.inputs,
            evidence=case.evidence,
            gates=() if case.nsys else case.gates,
            source=case.source,
            image=case.image,
            image_file=locations.image_file(case.image, self.cluster),
            artifact=self.artifact,
            build=self._build(),
        )

    def notices(self, planned: CasePlan) -> list[str]:
        notices = list(filter(None, [ENGINES[self.case.engine].notice]))
        if planned.stall is None:
            notices.append(
                "deadlock detection is off: not every worker shows token progress, and limits.stall is unset"
            )
        if self.case.nsys:
            notices.append("nothing is gated, because --nsys slows the ranks that it profiles")
        if self.case.build and not self.artifact:
            notices.append("`build` does not run, because no --commit names a source")
        if (self.case.source.image or self.written.image) and not self.case.image:
            notices.append("the image is not used: this cluster runs no containers")
        if planned.image and not planned.image.startswith("/") and not planned.image_file:
            notices.append(
                "the image is pulled while GPUs are held: caching needs enroot on the submitting host"
            )
        return notices

    def _client_folders(self) -> list[Input]:
        return [
            Input(f"folder {name}", {**self.case.env, **load.env}.get(name, ""))
            for load in self.case.loads
            for name in CLIENTS[load.client].folders
        ]

    def _maker(self, writable: tuple[str, ...]) -> StepMaker:
        case, container, forced = self.case, {}, {}
        if case.image:
            readable = (
                *(item.path for item in self.inputs),
                *([self.artifact] if self.artifact and not writable else []),
            )
            mounts = locations.mounts(case, self.cluster, ("${run.dir}", *writable), readable)
            self.refused += refusals.of_mounts(mounts)
            name = files.digest([case.image, self.artifact, case.setup])[:8]
            image = locations.image_file(case.image, self.cluster) or case.image
            container = dict(container_flags(image, name, mounts, self.cluster))
        if self.artifact:
            forced["STAGECTL_ARTIFACT"] = self.artifact
        if case.source.commit:
            forced["STAGECTL_COMMIT"] = case.source.commit
        if self.simulate:
            lengths = {
                "input_tokens": case.loads[0].input_tokens,
                "output_tokens": case.loads[0].output_tokens,
            }
            forced["PATH"] = f"${{run.dir}}/{RUNTIME}/orchestrator/simulator/bin:${{env.PATH}}"
            forced["STAGECTL_PYTHON"] = jobs.python(self.cluster)
            forced["STAGECTL_SIMULATOR"] = json.dumps({**lengths, **case.simulator})
        return StepMaker(self.cluster, container, case.env, forced)

    def _server(self, maker: StepMaker, server: PlacedProgram) -> Step:
        envs = {
            "frontend": self.case.frontend.env,
            **{name: role.env for name, role in self.case.roles.items()},
        }
        if server.image and self.case.image:
            image = locations.image(server.image, self.cluster)
            flags = container_flags(image, server.name, ["${run.dir}:${run.dir}"], self.cluster)
            maker = dataclasses.replace(maker, container=flags)
        kind: StepKind = "service" if server.role == "service" else "server"
        return maker.step(
            server.name, server.role, kind, server.program, server.nodes, server.gpus, envs.get(server.role)
        )

    def _setup(self, maker: StepMaker, nodes: list[int]) -> tuple[Step, ...]:
        """With a container it always runs, so that later steps do not race to create it."""
        if not (self.case.setup or self.case.image):
            return ()
        once = nodes[:1] if self.cluster.scheduler == "local" else nodes
        return (maker.step("setup", "setup", "task", shell(self.case.setup or "true"), tuple(once)),)

    def _version(self) -> Program | None:
        engine = ENGINES[self.case.engine]
        script = f"${{run.dir}}/{RUNTIME}/orchestrator/supervisor/version.py"
        return (
            Program((engine.python, script, engine.package), unset=MPI_VARIABLES) if engine.package else None
        )

    def _load(self, maker: StepMaker, index: int, endpoint: Address) -> LoadPlan:
        load, name = self.case.loads[index], f"client-{index + 1}"
        client, settings = CLIENTS[load.client], self._settings(self.written.loads[index])
        program = client.program(self.case, load, endpoint, f"${{case.dir}}/{name}")
        return LoadPlan(
            name=self.load_names[index],
            step=maker.step(name, "client", "task", program, (endpoint.node,), env=load.env),
            client=load.client,
            concurrency=load.concurrency,
            requests=load.requests,
            output_tokens=client.output_tokens(load),
            done_log=client.done_log,
            failed_log=client.failed_log,
            counts=client.counts,
            fingerprint=identity.fingerprint(settings),
            settings=codec.encode(settings),
        )

    def _settings(self, load: Load) -> Mapping[str, Any]:
        """All that shapes a figure, other than the code under test. Equal settings make one series."""
        case, folders = self.written, CLIENTS[load.client].folders

        def shaping(env: Mapping[str, str]) -> dict[str, str]:  # where a client lies does not
            return {name: value for name, value in env.items() if name not in folders}

        return {
            "hardware": {**identity.without_defaults(self.stage.hardware), "placement": self.stage.placement},
            **{key: getattr(case, key) for key in ("engine", "model", "mode", "roles", "frontend")},
            "env": shaping(self.case.env),
            "load": dataclasses.replace(load, env=shaping(load.env), name=None),
            **({"simulator": case.simulator} if self.simulate and case.simulator else {}),
        }

    def _build(self) -> Build | None:
        """The build, and then what can be proved without a GPU: that it installs and imports."""
        case, job = self.case, self.cluster.build
        folder = locations.build_folder(case, self.cluster)
        if folder is None:
            return None
        maker = self._maker((str(folder),))
        commands = {"build": shell(f"cd {shlex.quote(str(folder / 'source'))}\n{case.build}")}
        if case.setup and case.image:  # without a container it would change the machine, not a copy
            commands["setup"] = shell(case.setup)
        if (version := self._version()) and (case.image or not case.setup):
            wrapper = ("sh", "-c", f'"$@"; [ $? != {_BROKEN_IMPORT} ]', "import")
            commands["import"] = dataclasses.replace(version, command=(*wrapper, *version.command))
        builder = dataclasses.replace(maker, env={})  # the stage's env is not in the cache's key
        steps = tuple(
            (builder if name == "build" else maker).step(name, "setup", "task", program, (0,))
            for name, program in commands.items()
        )
        size: Flags = {
            "partition": job.partition or self.cluster.partition or False,
            "cpus-per-task": job.cpus,
        }
        flags = {"exclusive": False, "mem": job.memory or False, **size, **job.sbatch}
        image_file = locations.image_file(case.image, self.cluster)
        only = CasePlan("build", "case-1", setup=steps, image=case.image, image_file=image_file)
        limits = Limits(total=job.time, startup=job.time)
        return Build(
            str(folder), jobs.job("build", (only,), self.cluster, Hardware("", 0), limits, sbatch=flags)
        )

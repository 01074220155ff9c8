//! The five conditions that the agent keeps on a pod.

use coracle_objects::Condition;
use coracle_objects::pod::Phase;

use super::{Member, Role, Situation, members};

fn listed<'a>(members: impl Iterator<Item = Member<'a>>) -> String {
    members.map(|member| member.spec.name.as_str()).collect::<Vec<_>>().join(" ")
}

impl Situation<'_, '_> {
    pub(super) fn conditions(&self, phase: Phase) -> Vec<Condition> {
        let finished = matches!(phase, Phase::Succeeded | Phase::Failed);
        let containers_ready = self.containers_ready(phase);
        let conditions = [
            Condition::new("PodReadyToStartContainers", self.sandbox.is_some() && !finished, "", ""),
            self.initialized(phase),
            self.ready(&containers_ready),
            containers_ready,
            Condition::new("PodScheduled", true, "", ""),
        ];
        let observed_generation = Some(self.pod.metadata.generation);
        let dated =
            |it| Condition { observed_generation, ..it }.with_transition_time(&self.pod.status.conditions, self.now);
        conditions.map(dated).into()
    }

    fn initialized(&self, phase: Phase) -> Condition {
        let Some(awaited) = self.awaited() else {
            return Condition::new(
                "Initialized",
                true,
                if phase == Phase::Succeeded { "PodCompleted" } else { "" },
                "",
            );
        };
        let incomplete = listed(members(self.pod).skip(awaited).filter(|member| member.role != Role::Main));
        let message = format!("containers with incomplete status: [{incomplete}]");
        Condition::new("Initialized", false, "ContainersNotInitialized", message)
    }

    fn containers_ready(&self, phase: Phase) -> Condition {
        let unready = listed(members(self.pod).filter(|it| it.role != Role::Init && !self.is_ready(*it)));
        let (reason, message) = match phase {
            Phase::Succeeded => ("PodCompleted", String::new()),
            Phase::Failed => ("PodFailed", String::new()),
            _ if unready.is_empty() => ("", String::new()),
            _ => ("ContainersNotReady", format!("containers with unready status: [{unready}]")),
        };
        Condition::new("ContainersReady", reason.is_empty(), reason, message)
    }

    fn ready(&self, containers: &Condition) -> Condition {
        let gates = self.pod.spec.readiness_gates.iter().map(|gate| gate.condition_type.as_str());
        let closed: Vec<_> = gates.filter(|gate| !Condition::is_true(&self.pod.status.conditions, gate)).collect();
        if closed.is_empty() || !containers.reason.is_empty() {
            return Condition { r#type: "Ready".to_owned(), ..containers.clone() };
        }
        let message = format!("readiness gates that are not True: [{}]", closed.join(" "));
        Condition::new("Ready", false, "ReadinessGatesNotReady", message)
    }

    pub(super) fn is_ready(&self, member: Member) -> bool {
        match member.role {
            Role::Init => self.final_code(member) == Some(0),
            _ => self.running(member).is_some_and(|run| run.ready),
        }
    }
}

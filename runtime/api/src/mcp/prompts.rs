//! The common workflows, which clients offer as commands.

use rmcp::model::{
    GetPromptRequestParams, GetPromptResult, Prompt, PromptArgument, PromptMessage, Role,
};

struct Workflow {
    name: &'static str,
    description: &'static str,
    /// Its one argument, and what stands for that if it may be left out.
    argument: (&'static str, Option<&'static str>),
    text: &'static str,
}

const WORKFLOWS: [Workflow; 4] = [
    Workflow {
        name: "work",
        description: "Claim a task and see it through",
        argument: ("task", Some("the best one that is ready")),
        text: "Claim a task with task_claim: {}. Read its description and comments with task_get, and do the work. \
               Run verify, and mend what it finds. Then call task_finish, and tell me the state that comes back. \
               If you cannot do it honestly, finish as blocked and say why.",
    },
    Workflow {
        name: "plan",
        description: "Break a goal into tasks that agents can do side by side",
        argument: ("goal", None),
        text: "Plan this goal: {}\n\nRead the code that it touches, and look for existing tasks with task_list. Create \
               one parent task and a few subtasks. Give each a description that says how to tell that it is done, \
               `owns` globs that do not overlap, and `depends_on` only where the order matters. Start none of them.",
    },
    Workflow {
        name: "triage",
        description: "Tidy the board",
        argument: ("query", Some("anything")),
        text: "List the open, blocked and failed tasks about: {}. Find duplicates, stalled tasks, missing \
               dependencies and unclear descriptions. Show me what you would change before you change it.",
    },
    Workflow {
        name: "handoff",
        description: "Leave your task so that another agent can go on",
        argument: ("task", Some("the one that you have claimed")),
        text: "Hand over a task: {}. Bring its checklist up to date, and post a finding on it that says what is done, \
               what is left, what you tried in vain and where your work is. Then call task_finish with `release`.",
    },
];

pub(super) fn list() -> Vec<Prompt> {
    let prompt = |Workflow {
                      name,
                      description,
                      argument: (argument, otherwise),
                      ..
                  }| {
        Prompt::new(
            name,
            Some(description),
            Some(vec![
                PromptArgument::new(argument).with_required(otherwise.is_none()),
            ]),
        )
    };
    WORKFLOWS.map(prompt).into()
}

pub(super) fn get(request: &GetPromptRequestParams) -> Option<GetPromptResult> {
    let Workflow {
        argument: (argument, otherwise),
        text,
        ..
    } = WORKFLOWS
        .into_iter()
        .find(|workflow| workflow.name == request.name)?;
    let given = request
        .arguments
        .as_ref()
        .and_then(|arguments| arguments.get(argument)?.as_str())
        .filter(|value| !value.is_empty());
    Some(GetPromptResult::new(vec![PromptMessage::new_text(
        Role::User,
        text.replace("{}", given.or(otherwise)?),
    )]))
}

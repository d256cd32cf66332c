//! Why no gate can be planned.

#[derive(Debug, thiserror::Error)]
pub(crate) enum PlanError {
    #[error(
        "the Service {0} would select the gate's pod and send it traffic: remove the label that it selects from the gate's options"
    )]
    SelectedByService(String),
    #[error(
        "{host} would not wait for the gate, so nothing has been installed: add {flags} to Helm's \
         command line. To deploy this once without a gate that holds, add --no-hooks"
    )]
    NotAwaited {
        host: &'static str,
        flags: &'static str,
    },
    #[error(
        "{target} works only after the hook {hook}, which runs after every wave. So a sentinel or a \
         --sync-wave would pass too early. Drop that option, which gives a PostSync hook, or gate it \
         from a parent Application with `webhook-gate template --standalone`"
    )]
    BeforeNeededHook { target: String, hook: String },
}

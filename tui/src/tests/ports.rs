use alibi_schemas::{EventKind, PortEvent, PortMapping, PortStep};

use super::fixture::{AGENT_PID, Fixture, NO_PID};
use crate::ControllerCommand;

#[test]
fn listening_port_is_offered_and_published_with_one_key() {
    let fixture = Fixture::new();
    let mut run = fixture.start_run("trial");
    let mut ui = fixture.watch_run("trial");
    ui.send_keys("6o").wait_for_text("no unpublished port is listening");
    run.add_event(AGENT_PID, EventKind::Listen { host: "::1".into(), port: 5173, error: None });
    ui.send_keys("G").wait_for_text("port 5173 is listening: o publishes it");
    ui.send_keys("o");

    let published_event = PortEvent::new(PortStep::Publish, Some(5174), 5173);
    run.add_event(NO_PID, EventKind::Port(published_event.into()));
    let screen = ui.wait_for_text("localhost:5174 → 5173 published, by the user");
    assert!(screen.contains("╰─ localhost:5174 → 5173 ─") && !screen.contains("publishes it"));
    ui.send_keys("O80:x\r").wait_for_text("! expected HOST_PORT:PORT");
    ui.send_keys("\x158080:80\rO-5174\r");
    ui.state.context.flush_commands();
    let expected = [
        ControllerCommand::PublishOnAnyPort(5173),
        ControllerCommand::PublishPort(PortMapping { host_port: 8080, port: 80 }),
        ControllerCommand::UnpublishPort(5174),
    ];
    assert_eq!(*fixture.controller.commands.lock().unwrap(), expected);
}

use crate::run;
use std::fs;
use std::path::Path;

pub fn heat_splits_over_devices(device: &str, folder: &Path) {
    let heat = |devices: &str, steps| {
        run(
            "heat",
            folder,
            &["--devices", devices, "--size", "101", "--steps", steps, "--every", "20"],
        )
    };
    for devices in [format!("{device},cpu:1"), format!("cpu:1,{device},{device}")] {
        let run = heat(&devices, "60");
        assert!(run.out.contains("equal to the one-device run"), "{}", run.err);
        // No heat has reached the cold edge yet.
        assert!((run.number("heat:") - heat(&devices, "0").number("heat:")).abs() < 1.0);
    }
    let frame =
        |step: u32| fs::read(folder.join(format!("heat-frames/step-{step:06}.png"))).unwrap();
    assert_eq!(png::Decoder::new(&frame(60)[..]).read_info().unwrap().info().size(), (101, 101));
    assert!(frame(20) != frame(40));
    run("heat", folder, &["--size", "3"]).refused("at least 4");
}

use crate::run;
use std::fs;
use std::path::Path;

pub fn equal_all_pairs_and_conserve_momentum(device: &str, folder: &Path) {
    for count in ["1", "500"] {
        let arguments =
            ["--device", device, "--count", count, "--steps", "20", "--every", "10", "--verify"];
        let run = run("particles", folder, &arguments);
        assert!(run.number("drift of the mean velocity:") < 1e-4);
        assert!(run.out.contains("equal to the loop over all pairs"));
    }
    let frame =
        |step: u32| fs::read(folder.join(format!("particle-frames/step-{step:06}.png"))).unwrap();
    assert_eq!(png::Decoder::new(&frame(20)[..]).read_info().unwrap().info().size(), (15, 15));
    assert!(frame(10) != frame(20));
    run("particles", folder, &["--device", device, "--verify"]).refused("at most 20000");
}

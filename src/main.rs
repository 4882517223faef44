use std::process::ExitCode;

fn main() -> ExitCode {
    talos_image_cache::run()
}

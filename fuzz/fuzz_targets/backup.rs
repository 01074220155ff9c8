//! Fuzzes the reader of backups, with frames whose checksums are right. A file that is cut short must be refused.
#![no_main]

use coracle_apiserver::backup::{BackupError, BackupReader, MAGIC};

/// Returns how many objects the file has.
fn read(file: &[u8]) -> Result<u64, BackupError> {
    let mut reader = BackupReader::new(file)?;
    let mut count = 0;
    while let Some((_, record)) = reader.next_object()? {
        assert!(record.revision <= reader.revision);
        count += 1;
    }
    assert_eq!(count, reader.count);
    Ok(count)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = read(input);
    let mut file = format!("{MAGIC}1\n").into_bytes();
    let mut checksum = crc32fast::Hasher::new();
    for frame in input.split(|byte| *byte == b'\n') {
        for section in [&(frame.len() as u32).to_be_bytes(), frame] {
            checksum.update(section);
            file.extend(section);
            file.extend(checksum.clone().finalize().to_be_bytes());
        }
    }
    if read(&file).is_ok() {
        assert!((0..file.len()).all(|length| read(&file[..length]).is_err()));
    }
});

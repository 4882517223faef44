//! Decodes a whole xz file, to verify it or to write it again as seekable zstd.

use std::{cmp::Reverse, collections::HashMap, fs::File, io::Write};

use super::{
    CodecError, Job, MIB,
    first_sector::FirstSectorWriter,
    frame::{ENCODER_MEMORY, Frame, FrameEncoder, MAX_FRAME_LENGTH},
    plan::Plan,
    seek_table::SeekableWriter,
    workers::{Emit, Outputs, Workers},
    xz_decode::PieceDecoder,
};

/// For the frames of pieces that occur more than once. A piece that does not fit is decoded each time.
const REPEATS_MEMORY: usize = 4 * MIB;
/// What keeping a frame costs besides its bytes.
const KEPT_FRAME_OVERHEAD: usize = 256;
/// One frame and the end of its piece, so that a worker can start on its next piece.
const MIN_BACKLOG: usize = 2;
/// Verifying queues no data, so a worker may run this many chunks ahead for nothing.
const VERIFY_BACKLOG: usize = 1024;

/// Decodes every distinct block and checks it against its own check and the index.
pub(crate) fn verify(xz: &File, size: u64, job: &Job) -> Result<(), CodecError> {
    let plan = Plan::new(xz, size, job)?;
    let distinct: Vec<usize> = (0..plan.pieces.len()).filter(|&piece| plan.originals[piece] == piece).collect();
    let (threads, _) = plan.fit_threads(job, 0, 0)?;
    let pieces = &plan.pieces;
    let new_worker = || {
        let mut decoder = PieceDecoder::new(xz, job);
        move |&piece: &usize, emit: Emit<()>| decoder.decode(&pieces[piece], |_| emit(()))
    };
    Workers { threads, backlog: VERIFY_BACKLOG }.run(&distinct, new_worker, |outputs| {
        for _ in &distinct {
            while outputs.next_of_task()?.is_some() {}
        }
        Ok(())
    })
}

/// Verifies as `verify` does, and writes the disk as seekable zstd. The bytes do not depend on `job.threads`.
///
/// After an error, what was written must be thrown away.
pub(crate) fn derive(xz: &File, size: u64, job: &Job, out: &mut (dyn Write + Send)) -> Result<(), CodecError> {
    let plan = Plan::new(xz, size, job)?;
    let workers = fit_workers(&plan, job)?;
    let pieces = &plan.pieces;
    let new_worker = || {
        let (mut decoder, mut encoder) = (PieceDecoder::new(xz, job), FrameEncoder::default());
        move |&piece: &usize, emit: Emit<Frame>| decoder.decode(&pieces[piece], |chunk| emit(encoder.encode(chunk)?))
    };

    let repeated = most_repeated(&plan);
    let kept = workers.run(&repeated, new_worker, |outputs| keep_frames(&repeated, outputs))?;

    let rest: Vec<usize> = (0..pieces.len()).filter(|&piece| !kept.contains_key(&plan.originals[piece])).collect();
    let mut writer = FirstSectorWriter::new(SeekableWriter::new(out, plan.frames()));
    workers.run(&rest, new_worker, |outputs| {
        for original in &plan.originals {
            job.check_cancelled()?;
            if let Some(frames) = kept.get(original) {
                frames.iter().try_for_each(|frame| writer.push(frame))?;
            } else {
                while let Some(frame) = outputs.next_of_task()? {
                    writer.push(&frame)?;
                }
            }
        }
        Ok(())
    })?;
    writer.finish()
}

fn fit_workers(plan: &Plan, job: &Job) -> Result<Workers, CodecError> {
    let each = ENCODER_MEMORY + MIN_BACKLOG * MAX_FRAME_LENGTH;
    let (threads, spare) = plan.fit_threads(job, each, REPEATS_MEMORY + MAX_FRAME_LENGTH)?;
    // Threads overlap only as far as one can queue its piece while another's is being written.
    let useful = if threads == 1 { 0 } else { plan.frames() / plan.pieces.len().max(1) };
    Ok(Workers { threads, backlog: MIN_BACKLOG + useful.min(spare / MAX_FRAME_LENGTH) })
}

/// The pieces that have copies, those first that save the most decoding for the memory they are likely to take.
fn most_repeated(plan: &Plan) -> Vec<usize> {
    let mut copies = HashMap::<usize, u64>::new();
    for (piece, &original) in plan.originals.iter().enumerate() {
        if piece != original {
            *copies.entry(original).or_default() += 1;
        }
    }
    let mut repeated: Vec<usize> = copies.keys().copied().collect();
    repeated.sort_unstable_by_key(|original| {
        let piece = &plan.pieces[*original];
        (Reverse(copies[original] * piece.size / (piece.blocks.end - piece.blocks.start)), *original)
    });
    repeated
}

/// Collects the frames of each piece in turn, until `REPEATS_MEMORY` is used up.
fn keep_frames(pieces: &[usize], outputs: &mut Outputs<Frame>) -> Result<HashMap<usize, Vec<Frame>>, CodecError> {
    let mut kept = HashMap::new();
    let mut used = 0;
    for &piece in pieces {
        let mut frames = Vec::new();
        while let Some(frame) = outputs.next_of_task()? {
            used += frame.bytes.len() + KEPT_FRAME_OVERHEAD;
            if used > REPEATS_MEMORY {
                return Ok(kept);
            }
            frames.push(frame);
        }
        kept.insert(piece, frames);
    }
    Ok(kept)
}

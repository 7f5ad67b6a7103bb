mod recovery;
mod seeds;

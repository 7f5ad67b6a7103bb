mod incast;
mod recovery;
mod seeds;

mod corruption;
mod evolution;
mod fixture;
mod golden;

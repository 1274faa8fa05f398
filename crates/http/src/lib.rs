//! Catraca's HTTP behaviour and policy file, free of any framework

//! Example services, each a policy file and business handlers

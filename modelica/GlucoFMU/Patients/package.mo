within GlucoFMU;
package Patients "Complete patients, each ready for export as an FMU"
end Patients;

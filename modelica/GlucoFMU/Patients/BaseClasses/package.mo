within GlucoFMU.Patients;
package BaseClasses "What several patients have in common"
end BaseClasses;
